"""The KL divergences of many models, as a study needs them."""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.build.stack import stack_machines
from jaxsemiring.automata.reading.routes import Either, language_model, one_path
from jaxsemiring.evaluation.comparison import Comparison, comparison
from jaxsemiring.evaluation.grammars import Share
from jaxsemiring.evaluation.kl import estimate, kl
from jaxsemiring.evaluation.models import over, reads_tokens
from jaxsemiring.evaluation.patterns import read_again
from jaxsemiring.evaluation.result import KL
from jaxsemiring.events.events import Event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics import device, sizes
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import on_host, padded
from jaxsemiring.strings.arguments import checked_bias, checked_corpus, united
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.translation import translated

_BYTES_PER_ENTRY = 64  # Two distributions, their moves and the terms, mostly in float64.
_BYTES_PER_TOKEN = 128
_MOST_MEMBERS = 16  # Each network takes a 64th of the memory for its own work.


class _Member(NamedTuple):
    machine: Automaton | Grammar
    test: Corpus
    model: Any


def kl_many(machines: Sequence[Automaton | Grammar], tests: Sequence[Corpus], models: Sequence[Any]) -> list[KL]:
    """`kl` of each machine or grammar, test corpus and model. It raises if any of them does.

    On a CPU they are taken one by one, so no result depends on the others. On an accelerator, networks of one kind over
    one alphabet are evaluated side by side, in one program for as many as the memory holds. Other models, and networks
    on a grammar or a back-off machine, are taken one by one there too.
    """
    members = [_Member(*each) for each in zip(machines, tests, models, strict=True)]
    results: dict[int, KL] = {}
    for group in [] if device.is_cpu() else _groups(members):
        results |= zip(group, _side_by_side([members[index] for index in group]), strict=True)
    # Where the program gave NaN, `kl` names the cause.
    sound = {index: each for index, each in results.items() if not np.isnan(each.total)}
    return [sound[index] if index in sound else kl(*member) for index, member in enumerate(members)]


def _groups(members: list[_Member]) -> Iterator[list[int]]:
    """The places of members that can share a program, as many at a time as take half of the memory."""
    groups = collections.defaultdict(list)
    for index, member in enumerate(members):
        groups[_kind(member)].append(index)
    groups.pop(None, None)
    for group in groups.values():
        tokens = _capacity([members[index].test for index in group]) + len(members[group[0]].test)
        columns = len(members[group[0]].model.alphabet) + 1
        most = device.memory() // 2 // (tokens * (_BYTES_PER_TOKEN + _BYTES_PER_ENTRY * columns))
        if most > 1:
            yield from (part.tolist() for part in np.array_split(group, -(-len(group) // min(most, _MOST_MEMBERS))))


def _kind(member: _Member) -> Hashable:
    """What members must have in common to be stacked, or None for one that is evaluated alone."""
    machine, test, model = member
    if not isinstance(machine, Automaton) or machine.has_backoff or not len(checked_corpus(test, "kl")):
        return None
    machine.require_single()
    checked_bias(test, "kl", conditioned=False)
    alphabet = united(machine.alphabet, getattr(model, "alphabet", ()))
    if not reads_tokens(model, alphabet, width_of(test, None)):
        return None
    leaves, structure = jax.tree.flatten(model)
    dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(machine.params))
    return alphabet, machine.semiring, dtypes, len(test), structure, tuple(map(np.shape, leaves))


def _capacity(tests: list[Corpus]) -> int:
    return sizes.TOKENS(max(int(np.asarray(test.lengths).sum()) for test in tests))


def _side_by_side(members: list[_Member]) -> list[KL]:
    machines, tests, models = zip(*members, strict=True)
    alphabet, capacity = united(machines[0].alphabet, models[0].alphabet), _capacity(list(tests))
    machines = tuple(over(machine, alphabet) for machine in machines)
    width = sizes.WIDTH(max(width_of(test, None) for test in tests) + 1) - 1

    def roomy(test: Corpus) -> Corpus:
        test = on_host(translated(test, alphabet))
        return Corpus(padded(test.symbols[: test.lengths.sum()], capacity, -1), test.lengths, alphabet, test.status)

    corpora = jax.tree.map(lambda *leaves: np.stack(leaves), *map(roomy, tests))
    stacked = stack_machines(machines, sizes.machine)  # Of round sizes, so that programs are reused.
    deterministic = all(one_path(machine)[1] for machine in machines)
    found = on_host(_program(stacked, corpora, models, width, deterministic))
    results = (jax.tree.map(lambda leaf, place=place: leaf[place], found) for place in range(len(members)))
    return [
        dataclasses.replace(
            each,
            total=jnp.asarray(each.total),
            stderr=jnp.asarray(each.stderr),
            _machine=machine,
            _again=functools.partial(_read_again, member),
        )
        for each, machine, member in zip(results, machines, members, strict=True)
    ]


def _read_again(member: _Member, event: Event, total: Any) -> Share:
    return read_again(comparison(*member, None, "kl"), event, total)


@program(hot=True, static_argnames=("width", "deterministic"))
def _program(machines: Automaton, tests: Corpus, models: Sequence[Any], width: int, deterministic: bool) -> KL:
    def one(machine: Automaton, test: Corpus, model: Any) -> KL:
        truth, status = language_model(machine, "kl")
        truth = truth.one_path if deterministic and isinstance(truth, Either) else truth
        return estimate(Comparison(machine, truth, model.reader, test, width, status))

    return jax.vmap(one)(machines, tests, jax.tree.map(lambda *leaves: jnp.stack(leaves), *models))
