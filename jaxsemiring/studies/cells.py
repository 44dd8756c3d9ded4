"""The work of a study: sample, train and evaluate a chunk of cells."""

import time
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jaxsemiring as js
from jaxsemiring.studies.learners import Lesson, attempt
from jaxsemiring.studies.rows import Row, row_of
from jaxsemiring.studies.study import Cell, Study
from jaxsemiring.studies.subjects import Subject


class Drawn(NamedTuple):
    cell: Cell
    subject: Subject
    corpus: js.Corpus
    facts: dict[str, Any]

    def lesson(self, study: Study, learner: str) -> Lesson:
        key = study.key("training", *self.cell, learner)
        return Lesson(key, self.corpus, self.subject.machine, self.subject.validation)


def work(study: Study, cells: Sequence[Cell], done: Container[tuple[Cell, str]] = ()) -> list[Row]:
    """A row for each cell and learner that is not done. Apart from the timings, none depends on the other cells."""
    rows, drawn = [], []
    for cell in cells:
        facts = {"machine": cell.machine, "arm": cell.arm, "count": cell.total, "kind": study.spec.target.kind}
        if isinstance(result := attempt(draw, study, cell, facts), Exception):
            status = "infeasible" if isinstance(result, js.InfeasibleError) else "failed"
            rows += [row_of(facts | _failure(result, status) | {"learner": name}) for name in study.fits]
        else:
            drawn.append(result)
    for name, fit in study.fits.items():
        start, batch = time.perf_counter(), [each for each in drawn if (each.cell, name) not in done]
        models = fit([each.lesson(study, name) for each in batch])
        seconds = (time.perf_counter() - start) / max(len(batch), 1)
        for each, model in zip(batch, models, strict=True):
            scores = model if isinstance(model, Exception) else attempt(evaluate, each.subject, model)
            scores = _failure(scores, "failed") if isinstance(scores, Exception) else scores
            rows.append(row_of(each.facts | scores | {"learner": name, "train_seconds": seconds}))
    return rows


def draw(study: Study, cell: Cell, facts: dict[str, Any]) -> Drawn:
    """The cell's corpus. What is learnt on the way goes into `facts`, where it outlasts an error."""
    subject, strings = study.subject(cell.machine), study.spec.strings
    facts |= {"target": repr(subject.event), **subject.variables}
    start, machine = time.perf_counter(), subject.machine

    def ancestral() -> js.Corpus:
        return js.sample(study.key("corpus", cell.machine, "ancestral", None), machine, strings)

    if cell.total is None:
        corpus = ancestral()
        facts |= {"count": int(js.occurrences(machine, subject.event, corpus).sum()), "log_evidence": 0.0}
    else:
        given, lengths = js.Total(subject.event, cell.total), ancestral().lengths if cell.arm == "lengths" else None
        facts["log_evidence"] = js.log_evidence(machine, strings, given, lengths=lengths)
        if lengths is not None:
            facts["log_evidence"] -= js.log_evidence(machine, strings, lengths=lengths)
        corpus = js.sample(study.key("corpus", *cell), machine, strings, given, lengths=lengths)
    facts |= {"tokens": int(corpus.lengths.sum()), "sample_seconds": time.perf_counter() - start}
    return Drawn(cell, subject, corpus, facts)


def evaluate(subject: Subject, model: Any) -> dict[str, Any]:
    start, result = time.perf_counter(), js.kl(subject.machine, subject.test, model)
    parts = {"divergence": result.divergence(subject.event), "log_ratio": result.log_ratio(subject.event)}
    seconds = time.perf_counter() - start
    return {"status": "ok", "kl": result.total, "kl_stderr": result.stderr, **parts, "evaluate_seconds": seconds}


def _failure(error: Exception, status: str) -> dict[str, str]:
    reason = str(error) if status == "infeasible" else f"{type(error).__name__}: {error}"
    return {"status": status, "reason": " ".join(reason.replace("\0", "").split())[:1000]}
