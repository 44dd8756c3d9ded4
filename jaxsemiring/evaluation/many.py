"""The KL divergences of many models, as a study needs them."""

from collections.abc import Sequence
from typing import Any

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.evaluation.kl import kl
from jaxsemiring.evaluation.result import KL
from jaxsemiring.strings.corpus import Corpus


def kl_many(machines: Sequence[Automaton], tests: Sequence[Corpus], models: Sequence[Any]) -> list[KL]:
    """`kl` of each machine, test corpus and model. It raises if any of them does."""
    return [kl(*each) for each in zip(machines, tests, models, strict=True)]
