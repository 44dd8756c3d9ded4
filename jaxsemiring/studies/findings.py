"""A study's answers as plain sentences, and the warnings that must come before them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from jaxsemiring.studies import answers
from jaxsemiring.studies.analysis import by_machine

_LEARNT_NOTHING = 0.8
"""A share of the unigram model's KL. The paper's networks end above it, and ones that learn end below half of it."""
_MANY = 20
"""Of fewer occurrences, one string may well hold most by chance."""
_DEFAULT_LEVEL = 0.25
"""The count needed is by default that which leaves this share of the divergence at the smallest count."""


class Findings:
    """The sentences about each learner that has results, other than a unigram model."""

    def __init__(self, results: pd.DataFrame, learners: Mapping[str, dict], below: float | None) -> None:
        self.kinds = {name: table.get("kind") for name, table in learners.items()}
        self.done, self.below = results[results.status == "ok"], below
        self.num_machines = results.machine.nunique()
        self.learners = [name for name in learners if self.kinds[name] != "unigram" and name in set(self.done.learner)]
        self.effects = {metric: answers.effects(results, metric) for metric in ("kl", "divergence")}
        self.divergences = dict(answers.machines_by_counts(results, "divergence"))
        self.shares = self._shares_of_unigram()

    def warnings(self) -> Iterator[str]:
        for learner in self.learners:
            shares = self.shares.get(learner)
            if shares is not None and _LEARNT_NOTHING < shares.mean() < math.inf:
                yield (
                    f"{learner} learnt little or nothing: its KL is {number(shares.mean(), 2)} times that of a unigram "
                    "model. Its curves say nothing about what such a learner can learn."
                )
            if self.kinds[learner] in ("lstm", "transformer"):
                yield from self._unconverged(learner)
        yield from self._concentrated()

    def sentences(self, learner: str) -> Iterator[str]:
        yield self._beside_unigram(learner)
        if (span := self._widest("causal", learner)) is None:
            return
        smallest, largest = span
        changes = self._changes("causal", learner, largest)
        yield f"Raising the count from {smallest:,} to {largest:,} {changes}."
        if (span := self._widest("lengths", learner)) is not None:
            yield self._with_lengths_held(learner, *span)
        is_clear = _sign(self._effect_at("divergence", "causal", learner, largest)) != 0
        caveat = "" if is_clear else " The effect is not established, so this is only a rough guide."
        yield from (sentence + caveat for sentence in self._count_needed(learner))

    def _shares_of_unigram(self) -> dict[str, pd.Series]:
        """For each learner and machine, the mean ratio of its KL to the unigram model's on the same corpus."""
        causal = self.done[self.done.arm == "causal"]
        shares = by_machine(causal.assign(share=causal.kl / causal.unigram_kl), ["share"]).dropna(subset="share")
        return {learner: part.groupby("machine").share.mean() for learner, part in shares.groupby("learner")}

    def _unconverged(self, learner: str) -> Iterator[str]:
        rows = self.done[self.done.learner == learner]
        unconverged, unchecked = int((~rows.converged).sum()), rows.validation_loss.isna().all()
        if unchecked:
            yield (
                f"{learner} may not have converged: it was trained for a fixed number of epochs, with no record of a "
                "validation loss. With validation_strings and a patience, it trains until that loss stops falling."
            )
        elif unconverged:
            yield (
                f"{learner} did not converge in {unconverged:,} of {len(rows):,} runs: its validation loss was still "
                "falling when its epochs ran out. Give it more epochs."
            )

    def _concentrated(self) -> Iterator[str]:
        """In a recursive grammar, a count far above the natural one is most easily met by one huge string."""
        many = self.done[(self.done.arm == "causal") & (self.done["count"] >= _MANY)]
        shares = many.groupby("count").largest_share.mean()
        for count, share in shares[shares > 0.5].head(1).items():
            yield (
                f"At a count of {count:,}, one string holds {share:.0%} of the occurrences on average. The learners "
                "then see the target in few strings, however high the count is."
            )

    def _beside_unigram(self, learner: str) -> str:
        if (shares := self.shares.get(learner)) is None:
            return "It cannot be compared with a unigram model, since these rows do not have the KL of both."
        if infinite := int((shares == math.inf).sum()):
            return f"Beside that of a unigram model, its KL is infinite on {infinite:,} of {len(shares):,} machines."
        share, low, high = answers.mean_and_interval(shares)
        return f"Its KL ended at {number(share, 2)} times that of a unigram model{_interval(low, high)}."

    def _effect(self, metric: str, arm: str, learner: str) -> pd.DataFrame:
        table = self.effects[metric]
        return table[(table.arm == arm) & (table.learner == learner)].set_index("count")

    def _effect_at(self, metric: str, arm: str, learner: str, count: int) -> pd.Series:
        """All NaN if the metric has no value there."""
        return self._effect(metric, arm, learner).reindex([count]).iloc[0]

    def _widest(self, arm: str, learner: str) -> tuple[int, int] | None:
        """The smallest count, and the largest at which at least half of its machines have a result too."""
        machines = self._effect("kl", arm, learner).machines
        counts = machines.index[(machines > 0) & (2 * machines >= machines.max())]
        return (counts[0], counts[-1]) if len(counts) > 1 else None

    def _changes(self, arm: str, learner: str, count: int) -> str:
        on_kl, on_target = (self._effect_at(metric, arm, learner, count) for metric in ("kl", "divergence"))
        text = (
            f"{_change(on_kl, 'its KL', ' nats per string')} and {_change(on_target, 'its divergence on the target')}"
        )
        is_partial = on_kl.machines < self.num_machines
        return text + f", on the {on_kl.machines:,} machines with results at both counts" * int(is_partial)

    def _with_lengths_held(self, learner: str, smallest: int, largest: int) -> str:
        _, free_count = self._widest("causal", learner) or (0, 0)
        free = _sign(self._effect_at("divergence", "causal", learner, free_count))
        held = _sign(self._effect_at("divergence", "lengths", learner, largest))
        if held == 0:
            verdict = "is not clear"
        elif free == 0:
            verdict = "becomes clear"
        else:
            verdict = "remains" if held == free else "is reversed"
        changes = self._changes("lengths", learner, largest)
        return (
            f"With the lengths held, the effect on the target {verdict}: "
            f"going from {smallest:,} to {largest:,} {changes}."
        )

    def _count_needed(self, learner: str) -> Iterator[str]:
        table = self.divergences.get(("causal", learner), pd.DataFrame()).dropna()
        if table.empty:
            return
        level, origin = self.below, ""
        if level is None:
            level = _DEFAULT_LEVEL * table.iloc[:, 0].mean()
            origin = f", a quarter of that at a count of {table.columns[0]:,.0f}"
        if not math.isfinite(level):
            return
        count, low, high = answers.needed(table, level)
        goal = f"its mean divergence on the target to {number(level, 2)} nats per string{origin}"
        goal += f", on the {len(table):,} machines with results at every count" * (len(table) < self.num_machines)

        def spelled(count: float) -> str:
            return f"more than {table.columns[-1]:,.0f}" if math.isinf(count) else f"{math.ceil(round(count, 6)):,}"

        interval = "" if math.isnan(low) or math.isinf(low) else f" ({spelled(low)} to {spelled(high)})"
        if math.isinf(count):
            yield f"No count that was tested brings {goal}. That would take {spelled(count)}{interval}."
        elif count == table.columns[0]:
            yield f"The smallest count that was tested, {spelled(count)}{interval}, already brings {goal}."
        else:
            yield f"It takes {spelled(count)} occurrences{interval} to bring {goal}."


def _sign(effect: Any) -> int:
    """0 unless the interval lies on one side of zero."""
    return int(effect.low > 0) - int(effect.high < 0)


def _change(effect: Any, what: str, unit: str = "") -> str:
    if not math.isfinite(effect.effect):
        return f"gave no finite change in {what}"
    if (sign := _sign(effect)) == 0:
        interval = (
            "from one machine" if math.isnan(effect.low) else f"{number(effect.low, 2)} to {number(effect.high, 2)}"
        )
        return f"made no clear difference to {what} ({number(effect.effect, 2)}{unit}; {interval})"
    size, interval = number(sign * effect.effect, 2), _interval(*sorted([sign * effect.low, sign * effect.high]))
    return f"{'raised' if sign > 0 else 'lowered'} {what} by {size}{unit}{interval}"


def _interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f" ({number(low, 2)} to {number(high, 2)})"


def number(value: float, digits: int = 3) -> str:
    """A figure with so many significant digits, or all those of a large one.

    >>> [number(value) for value in (0.012345, 12345.6, 2.0, 1.5e-7, math.nan)]
    ['0.0123', '12,346', '2.00', '1.50e-07', '']
    """
    if math.isnan(value):
        return ""
    is_whole = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e9
    return f"{value:,.0f}" if is_whole else f"{value:#.{digits}g}".rstrip(".")
