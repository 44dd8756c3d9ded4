"""Sampling from a grammar, beside rejection sampling, a plain Python sampler, and the same calls on a machine."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Iterator

import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Pair, Row, race
from experiments.benchmarks.processes import CHECKOUT, python

TARGET = js.Symbol("t0")
FIRST_DRAW = """
import jax, jaxsemiring as js
from experiments.benchmarks.derivations import ring
model, target = {}, js.Symbol(index=0)
assert js.occurrences(model, target, js.sample(jax.random.key(1), model, 500, js.Total(target, 100))).sum() == 100
"""


def ring(branches: int = 8, words: int = 4) -> js.Grammar:
    """20 nonterminals and 10 terminals, with 240 rules by default. It is near critical: a symbol has 0.96 children."""
    rules: list[tuple[str, list[str], float]] = []
    for i in range(20):
        pairs = [[f"A{(i + k) % 20}", f"A{(3 * i + 7 * k + 1 + k // 20) % 20}"] for k in range(branches)]
        rules += [(f"A{i}", pair, 0.48 / branches) for pair in pairs]
        rules += [(f"A{i}", [f"t{(i + k) % 10}"], 0.52 / words) for k in range(words)]
    return js.Grammar.from_rules(rules)


def symbols_in(corpus: js.Corpus) -> int:
    return int(np.asarray(corpus.lengths).sum())


def intervened(grammar: js.Grammar, total: int) -> functools.partial:
    """The job of drawing 500 strings with so many of one terminal, once it has been run and checked."""
    draw = functools.partial(js.sample, KEY, grammar, 500, js.Total(TARGET, total))
    assert js.occurrences(grammar, TARGET, draw()).sum() == total
    return draw


def grammar_count() -> Iterator[Row]:
    """Rejection is given our own free sampler, at its speed in bulk, and draws 1 / evidence corpora on average."""
    grammar = ring()
    ours, bulk = intervened(grammar, 1000), functools.partial(js.sample, KEY, grammar, 100_000)
    bulk()
    corpora = math.exp(-float(js.log_evidence(grammar, 500, js.Total(TARGET, 1000))))
    seconds, bulk_seconds = race(ours, bulk)
    rejection = Pair(seconds, corpora * bulk_seconds * 500 / 100_000)
    yield Row("A grammar: 500 strings with 1,000 of a terminal", "Rejection, by its expected time", [rejection], 10)
    yield Row("The same with 4,000", "With 1,000", [race(intervened(grammar, 4000), ours)], within=10)


def grammar_rules() -> Iterator[Row]:
    pair = race(intervened(ring(80, 40), 1000), intervened(ring(), 1000))
    yield Row("The same with 1,000, and ten times the rules", "240 rules", [pair], within=12)


def in_python(grammar: js.Grammar, count: int) -> list[list[str]]:
    """Ancestral sampling with a stack, and bisection in each nonterminal's running sums."""
    choices = {}
    for name in grammar.nonterminals:
        rights, weights = zip(*((right[::-1], w) for left, right, w in grammar.rules if left == name), strict=True)
        choices[name] = rights, list(itertools.accumulate(weights))[:-1]
    uniform, strings = random.Random(0).random, []
    for _ in range(count):
        string, waiting = [], [grammar.start]
        while waiting:
            symbol = waiting.pop()
            if symbol in choices:
                rights, sums = choices[symbol]
                waiting += rights[bisect.bisect(sums, uniform())]
            else:
                string.append(symbol)
        strings.append(string)
    return strings


def grammar_free() -> Iterator[Row]:
    grammar = ring()
    ours, theirs = functools.partial(js.sample, KEY, grammar, 100_000), functools.partial(in_python, grammar, 100_000)
    symbols = symbols_in(ours()), sum(map(len, theirs()))
    assert all(abs(count / 100_000 - 13) < 1 for count in symbols)  # The mean length is 0.52 / 0.04.
    pair = Pair(*np.divide(race(ours, theirs), symbols))
    yield Row("A grammar: 100,000 free strings, per symbol", "Plain Python", [pair], faster=15)


def first_grammar_sample() -> Iterator[Row]:
    # The machine has as many states and symbols, and like the grammar it is built without compiling anything.
    arcs = "[(q, (q + k) % 20, f't{k}', 0.09) for q in range(20) for k in range(10)]"
    models = "ring()", f"js.Automaton.from_arcs({arcs}, {{0: 1}}, dict.fromkeys(range(20), 0.1))"
    pair = Pair(*(python(CHECKOUT, "-c", FIRST_DRAW.format(model)).cpu_seconds for model in models))
    yield Row("A first `sample` on a grammar, with an empty cache, in CPU time", "On a machine", [pair], within=2)
