"""What a spec of version 2 adds to a cell: repeats, a validation corpus, and the record of a network's training."""

import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import neural, studies
from jaxsemiring.numerics import device
from jaxsemiring.studies import corpora
from jaxsemiring.studies.rows import curve_of
from jaxsemiring.studies.study import Study
from tests.studies.examples import SPEC, assert_same_rows, write_spec

LSTM = "[learners.lstm]\nhidden_size = 8\n"
LOOPS = SPEC.replace('[[machines]]\nnamed = "parity"', "").replace("[4, 10, 14]", "[0, 14]")


def drawn_for(folder, top, text=LOOPS + LSTM):
    study = Study.read(write_spec(folder, text.replace("version = 1", f"version = 2\n{top}")))
    return corpora.draw(study, study.cells())


def ones(corpus):
    return sum(string.count("1") for string in corpus)


def test_validation_withholds_what_the_intervention_does(tmp_path):
    *set_counts, _ = drawn_for(tmp_path, "validation_strings = 10")
    assert [(ones(each.corpus), ones(each.validation)) for each in set_counts] == [(0, 0), (14, 14)]
    assert all(each.corpus.strings() != each.validation.strings() for each in set_counts)
    by_default = drawn_for(tmp_path, "")[1].validation
    assert by_default.strings() == set_counts[1].validation.strings()[:2]
    assert ones(drawn_for(tmp_path, 'validation_strings = 10\nvalidation = "ancestral"')[0].validation) > 0


def test_a_repeat_has_its_own_corpus_and_key_and_the_first_is_that_of_a_study_without_repeats(tmp_path):
    repeated = drawn_for(tmp_path, "repeats = 3")
    study = Study.read(write_spec(tmp_path, LOOPS))
    first = [each.corpus.strings() for each in repeated if each.cell.repeat == 0]
    assert first == [each.corpus.strings() for each in corpora.draw(study, study.cells())]
    assert len({str(each.corpus.strings()) for each in repeated}) == len(repeated) == 9
    assert len({str(each.lesson(study, "lstm").key) for each in repeated}) == 9
    assert len({str(each.subject.test.strings()) for each in repeated}) == 1


@pytest.mark.thorough_but("small")
@pytest.mark.parametrize("counts", ["[0, 3, 14, 100]", "[3, 100, 400, 3000]"], ids=["small", "large"])
def test_a_corpus_does_not_depend_on_the_counts_that_its_sampler_drew_before(tmp_path, counts):
    path = write_spec(tmp_path, LOOPS.replace("[0, 14]", counts))

    def drawn(cells):
        return {
            each.cell: (each.corpus.strings(), each.facts["log_evidence"])
            for each in corpora.draw(Study.read(path), cells)
        }

    cells = Study.read(path).cells()
    alone = {cell: drawn([cell])[cell] for cell in cells}
    assert drawn(cells) == drawn(cells[::-1]) == alone


@pytest.mark.thorough
def test_an_accelerator_samples_a_chunk_together_and_gets_the_same_corpora(tmp_path, monkeypatch):
    text = SPEC.replace('"ancestral"', '"ancestral", "lengths"') + LSTM

    def outcomes():
        drawn = drawn_for(tmp_path, "repeats = 2", text)
        return [(d.corpus.strings(), d.validation.strings()) if hasattr(d, "corpus") else str(d.error) for d in drawn]

    alone, sizes, sample_many = outcomes(), [], js.sample_many

    def watched(*arguments, **options):
        sizes.append(len(batch := sample_many(*arguments, **options)))
        return batch

    monkeypatch.setattr(js, "sample_many", watched)
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    assert outcomes() == alone
    infeasible = sum(isinstance(each, str) for each in alone)
    assert infeasible > 0
    assert sum(sizes) == 2 * len(alone) - infeasible  # Every training corpus, and every validation corpus.


@pytest.mark.thorough
def test_a_row_records_how_its_network_was_trained(tmp_path):
    hasty = '[learners.hasty]\nkind = "lstm"\nhidden_size = 8\nepochs = 3\n[learners.ngram]\norder = 2\n'
    text = LOOPS.replace("version = 1", "version = 2\nrepeats = 2\nvalidation_strings = 10") + LSTM + hasty
    results = studies.run(spec := write_spec(tmp_path, text), tmp_path / "together")
    assert_same_rows(studies.run(spec, tmp_path / "apart", chunk_size=1), results)
    assert results.groupby("learner").converged.mean().dropna().to_dict() == {"hasty": 0, "lstm": 1}

    study = Study.read(spec)
    (drawn,) = corpora.draw(study, study.cells()[3:4])
    key, corpus, machine, validation = drawn.lesson(study, "lstm")
    table = study.spec.learners["lstm"].model_dump(exclude={"kind"})
    config = neural.LSTMConfig(*map(table.pop, ["num_layers", "hidden_size", "dropout", "init_std"]))
    model = neural.train(key, config, corpus, validation, **table)
    rows = results.query("arm == 'causal' and count == 14 and repeat == 1").set_index("learner")
    row, best = rows.loc["lstm"], np.nanargmin(model.validation_losses)
    assert (row.epoch, max(curve_of(row.train_curve))) == (best + 1, best + 1 + table["patience"])
    losses = float(model.losses[best]), float(model.validation_losses[best])
    assert (row.train_loss, row.validation_loss) == pytest.approx(losses)
    for learner, fitted in {"lstm": model, "ngram": js.fit_ngram(corpus, 2)}.items():
        assert rows.kl[learner] == pytest.approx(js.kl(machine, drawn.subject.test, fitted).total)
