"""Scoring with a grammar: beside genlm-grammar's Earley parser, and beside itself with ten times the rules."""

import functools
import itertools
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import Pair, Row, race, timed

NONTERMINALS, TERMINALS = [f"A{i}" for i in range(20)], [f"t{i}" for i in range(10)]


def benchmark_grammar() -> js.Grammar:
    """240 rules. A nonterminal has 0.96 nonterminal children on average, so strings have 13 symbols."""
    names = NONTERMINALS * 10
    rules = [(names[i], [names[i + k], names[3 * i + 7 * k + 1]], 0.06) for i in range(20) for k in range(8)]
    rules += [(names[i], [TERMINALS[(i + k) % 10]], 0.13) for i in range(20) for k in range(4)]
    return js.Grammar.from_rules(rules)


def random_grammar(num_rules: int, children: int) -> js.Grammar:
    """Over the same symbols, with the same 80 rules for terminals, and distinct others of so many children."""
    rng, each = np.random.default_rng(0), (num_rules - 80) // 20
    rights = list(itertools.product(NONTERMINALS, repeat=children))
    rules = [
        (left, rights[right], 0.9 / children / each)
        for left in NONTERMINALS
        for right in rng.choice(len(rights), each, replace=False)
    ]
    words = [(left, right, (1 - 0.9 / children) / 4) for left, right, _ in benchmark_grammar().rules[160:]]
    return js.Grammar.from_rules(rules + words)


def random_strings(count: int) -> js.Corpus:
    return js.Corpus.from_strings(np.random.default_rng(0).choice(TERMINALS, (count, 40)).tolist())


def earley() -> Iterator[Row]:
    """The peer takes seconds per string, so it reads one, and both times are per string."""
    from genlm.grammar import CFG, EOS, Float
    from genlm.grammar.parse.earley import Earley, EarleyLM

    grammar, corpus = benchmark_grammar(), random_strings(100)
    string, theirs = tuple(corpus[0]), CFG(Float, grammar.start, set(TERMINALS))
    for left, right, weight in grammar.rules:
        theirs.add(round(weight, 6), left, *right)
    # Its default routine for the sums of nonterminals stops early on this grammar, and the predictions are then wrong.
    with mock.patch.object(CFG, "agenda", CFG.naive_bottom_up):
        parser, model = Earley(theirs), EarleyLM(theirs)

    def predictions() -> list[list[float]]:
        rows = (model.p_next(string[:length]) for length in range(len(string) + 1))
        return [[row[symbol] for symbol in (*grammar.alphabet, EOS)] for row in rows]

    for ours, peer in (js.log_prob, functools.partial(parser, string)), (js.next_log_probs, predictions):
        job = functools.partial(ours, grammar, corpus)
        right, their_time = timed(peer)
        np.testing.assert_allclose(np.exp(np.asarray(job()[0], float)), right, rtol=2e-5)
        our_time = min(timed(job)[1] for _ in range(3)) / len(corpus)
        title = f"`{ours.__name__}` of a 240-rule grammar, 100 strings of length 40, per string"
        yield Row(title, "genlm-grammar's Earley parser, on one of them", [Pair(our_time, their_time)], faster=100)


def more_rules() -> Iterator[Row]:
    corpus = random_strings(9)
    for children in 2, 3:
        few, many = (
            functools.partial(js.next_log_probs, random_grammar(size, children), corpus) for size in (240, 2400)
        )
        for job in few, many:
            np.testing.assert_allclose(np.exp(job()).sum(-1), 1, rtol=1e-5)
        title = f"`next_log_probs` of 2,400 rules with {children} children"
        yield Row(title, "240 rules, over the same symbols", [race(many, few)], within=12)


def more_rules_memory() -> Iterator[Row]:
    """A chart is too small to show in the size of the process, so this asks the compiler what it has set aside."""

    score = jax.jit(functools.partial(js.string_weight, strings=random_strings(9)))

    def reserved(grammar: js.Grammar) -> int:
        compiled = score.lower(grammar).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    for children in 2, 3:
        sizes = Pair(*(reserved(random_grammar(size, children)) for size in (2400, 240)))
        title = f"The memory of `string_weight`, 2,400 rules with {children} children"
        yield Row(title, "240 rules, over the same symbols", [sizes], within=12, unit="B")
