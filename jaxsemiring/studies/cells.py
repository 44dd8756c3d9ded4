"""The work of a study: sample, train and evaluate a chunk of cells."""

import time
from collections.abc import Container, Sequence
from typing import Any

import jaxsemiring as js
from jaxsemiring.evaluation.many import kl_many
from jaxsemiring.studies import corpora
from jaxsemiring.studies.attempts import attempt, in_batches
from jaxsemiring.studies.corpora import Drawn
from jaxsemiring.studies.learners import Fitted
from jaxsemiring.studies.rows import Row, row_of
from jaxsemiring.studies.study import Cell, Study
from jaxsemiring.studies.subjects import Subject


def work(study: Study, cells: Sequence[Cell], done: Container[tuple[Cell, str]] = ()) -> list[Row]:
    """A row for each cell and learner that is not done. Apart from the timings, none depends on the other cells."""
    rows, drawn = [], []
    for each in corpora.draw(study, cells):
        if isinstance(each, Drawn):
            drawn.append(each)
        else:
            status = "infeasible" if isinstance(each.error, js.InfeasibleError) else "failed"
            rows += [row_of(each.facts | _failure(each.error, status) | {"learner": name}) for name in study.fits]

    # Every row says what a unigram model gets on its corpus, so that it can be told whether the learner learnt.
    unigrams = [attempt(lambda corpus: Fitted(js.fit_unigram(corpus), {}), each.corpus) for each in drawn]
    for each, scores in zip(drawn, evaluate([each.subject for each in drawn], unigrams), strict=True):
        each.facts["unigram_kl"] = None if isinstance(scores, Exception) else scores["kl"]

    for name in study.fits:
        rows += _learnt(study, name, [each for each in drawn if (each.cell, name) not in done])
    return rows


def _learnt(study: Study, learner: str, batch: list[Drawn]) -> list[Row]:
    start = time.perf_counter()
    models = study.fits[learner]([each.lesson(study, learner) for each in batch])
    trained = time.perf_counter()
    outcomes = evaluate([each.subject for each in batch], models)
    seconds = {"train_seconds": trained - start, "evaluate_seconds": time.perf_counter() - trained}

    rows = []
    for each, outcome in zip(batch, outcomes, strict=True):
        columns = _failure(outcome, "failed") if isinstance(outcome, Exception) else outcome
        shares = {name: whole / len(batch) for name, whole in seconds.items()}
        rows.append(row_of(each.facts | columns | shares | {"learner": learner}))
    return rows


def evaluate(subjects: Sequence[Subject], models: Sequence[Fitted | Exception]) -> list[dict[str, Any] | Exception]:
    """For each model the columns of its row, or else the error of its training or of its evaluation."""
    pairs = zip(subjects, models, strict=True)
    pending = [model if isinstance(model, Exception) else (subject, model) for subject, model in pairs]
    return in_batches(_scored, pending, lambda _: "all in one")


def _scored(pairs: list[tuple[Subject, Fitted]]) -> list[dict[str, Any]]:
    machines, tests = [subject.machine for subject, _ in pairs], [subject.test for subject, _ in pairs]
    results = kl_many(machines, tests, [fitted.model for _, fitted in pairs])
    return [
        {
            "status": "ok",
            "kl": result.total,
            "kl_stderr": result.stderr,
            "divergence": result.divergence(subject.event),
            "log_ratio": result.log_ratio(subject.event),
            **fitted.record,
        }
        for (subject, fitted), result in zip(pairs, results, strict=True)
    ]


def _failure(error: Exception, status: str) -> dict[str, str]:
    reason = str(error) if status == "infeasible" else f"{type(error).__name__}: {error}"
    return {"status": status, "reason": " ".join(reason.replace("\0", "").split())[:1000]}
