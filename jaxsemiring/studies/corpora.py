"""The training and validation corpora of a chunk of cells."""

import functools
import time
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

import jaxsemiring as js
from jaxsemiring.numerics import device
from jaxsemiring.studies.attempts import attempt, in_batches
from jaxsemiring.studies.learners import Lesson
from jaxsemiring.studies.study import Cell, Study
from jaxsemiring.studies.subjects import Subject


class Drawn(NamedTuple):
    cell: Cell
    subject: Subject
    corpus: js.Corpus
    validation: js.Corpus | None
    facts: dict[str, Any]
    """The columns that all learners of the cell share."""

    def lesson(self, study: Study, learner: str) -> Lesson:
        return Lesson(
            study.cell_key("training", self.cell, learner), self.corpus, self.subject.machine, self.validation
        )


class Undrawn(NamedTuple):
    error: Exception
    facts: dict[str, Any]
    """What was known before the error."""


class _Order(NamedTuple):
    """One corpus to sample."""

    key: PRNGKeyArray
    subject: Subject
    given: js.Constraint | None
    lengths: Int[Array, " strings"] | None


def draw(study: Study, cells: Sequence[Cell]) -> list[Drawn | Undrawn]:
    """The corpora of each cell. They depend on its names alone, and not on the other cells."""
    spec, start = study.spec, time.perf_counter()
    facts: list[dict[str, Any]] = [
        {"machine": cell.machine, "arm": cell.arm, "count": cell.total, "repeat": cell.repeat, "kind": spec.target.kind}
        for cell in cells
    ]
    orders = [attempt(_order, study, cell, known) for cell, known in zip(cells, facts, strict=True)]
    sample = functools.partial(in_batches, functools.partial(_sampled, spec.strings), batch_of=_batch_of)
    corpora = sample(orders)

    # Validation strings come from a second corpus under the same intervention. So they hold the target as rarely as
    # the training strings do, and choosing an epoch on them cannot reward what was withheld. A smaller corpus with a
    # share of the count would do that too, but that count may be impossible.
    twins: list[Any] = [None] * len(cells)
    if spec.validation == "intervened" and spec.validation_strings and spec.validates:
        twins = sample(
            [
                corpus if isinstance(corpus, Exception) else order._replace(key=study.cell_key("validation", cell))
                for cell, order, corpus in zip(cells, orders, corpora, strict=True)
            ]
        )

    seconds, drawn = (time.perf_counter() - start) / max(len(cells), 1), list[Drawn | Undrawn]()
    for cell, known, order, corpus, twin in zip(cells, facts, orders, corpora, twins, strict=True):
        if errors := [each for each in (corpus, twin) if isinstance(each, Exception)]:
            drawn.append(Undrawn(errors[0], known))
            continue
        subject = order.subject
        known |= {"tokens": int(np.sum(corpus.lengths)), "sample_seconds": seconds}
        occurrences = np.asarray(js.occurrences(subject.machine, subject.event, corpus))
        known["count"] = int(occurrences.sum())
        known["largest_share"] = np.float32(occurrences.max() / known["count"]) if known["count"] else None
        validation = subject.validation if twin is None else twin[: spec.validation_strings]
        drawn.append(Drawn(cell, subject, corpus, validation, known))
    return drawn


def _order(study: Study, cell: Cell, facts: dict[str, Any]) -> _Order:
    """What is learnt on the way goes into `facts`, where it outlasts an error."""
    subject, strings = study.subject(cell.machine), study.spec.strings
    machine, key = subject.machine, study.cell_key("corpus", cell)
    facts |= {"target": repr(subject.event), **subject.variables}
    if cell.total is None:
        facts["log_evidence"] = 0.0
        return _Order(key, subject, None, None)

    if cell.arm != "lengths":
        given, facts["log_evidence"] = subject.given(cell.total)
        return _Order(key, subject, given, None)

    given, ancestral = js.Total(subject.event, cell.total), cell._replace(arm="ancestral", total=None)
    lengths = js.sample(study.cell_key("corpus", ancestral), machine, strings).lengths
    log_evidence_of_lengths = js.log_evidence(machine, strings, lengths=lengths)
    facts["log_evidence"] = js.log_evidence(machine, strings, given, lengths=lengths) - log_evidence_of_lengths
    return _Order(key, subject, given, lengths)


def _batch_of(order: _Order) -> Hashable:
    """Machines of one shape are stacked as they are, with no padding and no other alphabet."""
    if device.is_cpu():  # A batch gains nothing there, and each shape of batch would be compiled anew.
        return id(order)
    leaves, structure = jax.tree.flatten(order.subject.machine)
    return structure, *map(np.shape, leaves), order.given is None, order.lengths is None


def _sampled(strings: int, orders: list[_Order]) -> list[Any]:
    """For each order its corpus or its error."""

    def alone(order: _Order) -> js.Corpus:
        if order.lengths is None:
            return order.subject.draw(order.key, order.given)
        return js.sample(order.key, order.subject.machine, strings, order.given, lengths=order.lengths)

    if len(orders) == 1:
        return [alone(orders[0])]
    keys, subjects, given, lengths = zip(*orders, strict=True)
    batch = js.sample_many(
        jnp.stack(keys),
        js.stack([subject.machine for subject in subjects]),
        strings,
        None if given[0] is None else js.stack(given),
        lengths=None if lengths[0] is None else np.stack(lengths),
        check=False,
    )
    # One that failed is sampled again alone, for the sake of the error that names the cause.
    is_drawn = np.asarray(batch.status) == js.Status.OK
    return [batch[place] if is_drawn[place] else attempt(alone, order) for place, order in enumerate(orders)]
