"""`select`, beside the enumeration of subsets and closed forms."""

import collections
import functools
import itertools
import operator
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

import jaxsemiring as js
from jaxsemiring.sampling.allocation import binomial
from jaxsemiring.sampling.allocation.binomial_sums import BinomialSum
from jaxsemiring.selection.subsets import Selector, conditions_of
from tests import reference

LINES = ["", "a", "a", "b", "c", "ab", "aa", "cc", "bc", "abc", "aab", "ccc", "bbca"]
TEXT = js.Corpus.from_strings(map(list, LINES))
A, B, C, ANY = js.Symbol("a"), js.Symbol("b"), js.Symbol("c"), js.AnySymbol()
KEY, KEYS = jax.random.key(0), list(jax.random.split(jax.random.key(1), 800))

CASES = {
    "free": (2, None, {}),
    "one total": (3, js.Total(A, 3), {}),
    "two totals and the tokens": (5, js.Total(A, 3) & js.Total(B, 2) & js.Total(ANY, 9), {}),
    "none and all": (7, js.Total(B, 0) & js.Total(C, 6), {"max_length": 3}),
    "none of one": (3, js.Total(A, 0) & js.Total(C, 3), {}),
    "all of one": (9, js.Total(B, 7) & js.Total(A, 7), {}),
    "the most tokens": (5, js.Total(ANY, 15), {}),
    "the fewest tokens": (3, js.Total(ANY, 2), {}),
    "a joint edge": (2, js.Total(A | C, 5) & js.Total(C, 3), {}),
    "ranges": (3, js.Total(A, at_least=4) & js.Total(C, at_least=1, at_most=3) & js.Total(ANY, at_most=8), {}),
    "two ranges on one event": (2, js.Total(C, at_least=2) & js.Total(C, at_least=3, at_most=4), {}),
    "containing": (4, js.Total(A, 4) & js.Containing(A, 2) & js.Containing(C, at_most=1), {}),
    "each": (3, js.Each(A, at_most=1) & js.Total(B, 3), {}),
    "lengths": (4, js.Total(A, 3) & js.Total(C, 2), {"lengths": [2, 1, 3, 2]}),
    "lengths and a range": (3, js.Total(A, at_most=1), {"lengths": [3, 1, 2]}),
    "lengths alone": (3, None, {"lengths": [1, 3, 1]}),
    "each with a list": (3, js.Each(A, [1, 0, 2]) & js.Total(B, 2), {}),
    "a phrase": (3, js.Total(js.Phrase("a b"), 2), {}),
    "large multiples": (4, js.Total(js.Counted([0, 7, 300, 293, 600, 7, 0, 307, 1, 299, 6, 300, 593]), 900), {}),
}


def counts_of(event):
    """Without the library."""
    if isinstance(event, js.Counted):
        return event.counts.astype(int)
    regex = "ab" if isinstance(event, js.Phrase) else "[" + "".join(re.findall("'(.)'", repr(event)) or "abc") + "]"
    return np.array([len(re.findall(regex, line)) for line in LINES])


def subsets_that_meet(size, conditions):
    rows = np.array(list(itertools.combinations(range(len(LINES)), size)))
    orders = rows[:, list(itertools.permutations(range(size)))] if size <= 4 else rows[:, None]
    is_met = np.ones(orders.shape[:2], bool)
    for condition in conditions:
        counts, (low, high) = counts_of(condition.event)[orders], condition.ends()
        if not isinstance(condition, js.Each):
            counts = np.sum(counts > 0 if isinstance(condition, js.Containing) else counts, -1, keepdims=True)
        is_met &= np.all((low <= counts) & (counts <= (np.inf if high is None else high)), -1)
    return set(map(tuple, rows[is_met.any(1)].tolist()))


def assert_uniform(size, given, limits):
    conditions = conditions_of(given, limits.get("lengths"), limits.get("max_length"))
    subsets, select = subsets_that_meet(size, conditions), Selector(len(LINES), size, conditions, counts_of)
    draws = [select(key) for key in KEYS]
    assert js.select(KEYS[0], TEXT, size, given, **limits).tolist() == draws[0].tolist()
    outcomes = [tuple(sorted(rows.tolist())) for rows in draws]
    assert set(outcomes) <= subsets
    assert len(subsets) == 1 or reference.fit(outcomes, dict.fromkeys(subsets, 1 / len(subsets))) > 1e-3
    for each in (one for one in conditions if isinstance(one, js.Each) and one.count is not None):
        assert np.all(counts_of(each.event)[np.array(draws)] == np.asarray(each.count)[None])


@pytest.mark.thorough_but("two totals", "the most", "ranges", "lengths")
@pytest.mark.parametrize("name", CASES)
def test_subsets_are_uniform_among_those_that_meet_the_conditions(name):
    assert_uniform(*CASES[name])


@pytest.mark.thorough
def test_so_they_are_when_a_lump_has_no_room_for_its_classes(monkeypatch):
    monkeypatch.setattr(binomial, "_MOST_VALUES", 0)
    assert_uniform(*CASES["two totals and the tokens"])


def test_rows_come_in_random_order():
    select = Selector(len(LINES), 3, conditions_of(js.Total(C, 6) & js.Total(A, 0), None, None), counts_of)
    orders = [tuple(np.argsort(select(key)).tolist()) for key in KEYS[:300]]
    assert reference.fit(orders, dict.fromkeys(itertools.permutations(range(3)), 1 / 6)) > 1e-3


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_a_request_is_met_if_and_only_if_some_subset_meets_it(seed):
    random, outcomes = np.random.default_rng(seed), collections.Counter()
    for _ in range(150 + 450 * seed):
        size, parts = int(random.integers(1, 13)), []
        near = random.choice(len(LINES), size, replace=False)
        for event in random.choice([A, B, C, ANY, A | B], random.integers(1, 5)):
            low = max(int(counts_of(event)[near].sum() + random.integers(-2, 3)), 0)
            ends = [{"count": low}, {"count": low}, {"at_least": low}, {"at_least": low, "at_most": low + 1}]
            parts.append(js.Total(event, **random.choice(ends)))
        lengths = counts_of(ANY)[near] if size <= 4 and random.random() < 0.5 else None
        conditions = conditions_of(functools.reduce(operator.and_, parts), lengths, None)
        subsets = subsets_that_meet(size, conditions)
        outcomes[bool(subsets)] += 1
        if subsets:
            assert tuple(sorted(Selector(len(LINES), size, conditions, counts_of)(KEY).tolist())) in subsets
            continue
        with pytest.raises(js.InfeasibleError) as error:
            Selector(len(LINES), size, conditions, counts_of)(KEY)
        # The range is that of the named total, alone or given those before it.
        stated, ranges = tuple(map(int, re.search(r"from (\d+) to (\d+)", str(error.value)).groups())), []
        for place in (place for place, part in enumerate(parts) if str(error.value).startswith(repr(part))):
            before = parts[:place] * ("before it" in str(error.value)) + conditions[len(parts) :]
            totals = [counts_of(parts[place].event)[list(rows)].sum() for rows in subsets_that_meet(size, before)]
            ranges.append((min(totals, default=None), max(totals, default=None)))
        assert stated in ranges
    assert min(outcomes.values()) > 30


def test_a_million_strings_have_the_closed_form():
    """With two totals and four classes one size is free, and its law is a product of binomial coefficients."""
    stock, size, first, second = np.array([700_000, 150_000, 100_000, 50_000]), 400_000, 20_000, 90_000
    a, b = np.repeat([[0, 1, 0, 1], [0, 0, 1, 1]], stock, 1)
    given = js.Total(js.Counted(a), first) & js.Total(js.Counted(b), second)
    classes, random = Selector(len(a), size, conditions_of(given, None, None), None)._classes, np.random.default_rng(0)
    drawn = np.array([classes.sizes(random, 10_000)[-1] for _ in range(300)])
    both = np.arange(first + 1)
    sizes = np.array([size - first - second + both, first - both, second - both, both])
    law = scipy.special.softmax(scipy.stats.binom.logpmf(sizes, stock[:, None], 0.5).sum(0))
    assert scipy.stats.kstest(law.cumsum()[drawn] - law[drawn] * random.random(300), "uniform").pvalue > 1e-3


def test_a_wide_sum_and_its_parts_follow_the_direct_convolution():
    stock, logits, multiples = np.array([4000, 3000, 2000, 5]), np.array([0.3, -1, 0.5, 0]), np.array([1, 2, 3, 40])
    laws = [np.zeros(n * step + 1) for n, step in zip(stock, multiples, strict=True)]
    for law, n, logit, step in zip(laws, stock, logits, multiples, strict=True):
        law[::step] = scipy.stats.binom.pmf(np.arange(n + 1), n, scipy.special.expit(logit))
    others = functools.reduce(np.convolve, laws[1:])
    whole, law = np.convolve(laws[0], others), BinomialSum(stock, logits, multiples)
    np.testing.assert_allclose(law.ratios(np.arange(len(whole))), whole / whole.max(), rtol=1e-9, atol=1e-14)

    total = int(whole.argmax()) + 150
    counts = law.counts(np.random.default_rng(0), np.full(20_000, total))
    assert np.all(multiples @ counts == total)
    given = laws[0] * others[total - np.arange(len(laws[0]))] / whole[total]
    assert reference.fit(counts[0].tolist(), dict(enumerate(given))) > 1e-3


def test_dozens_of_real_words_with_none_and_all_and_a_budget():
    if not (path := Path(os.environ.get("JAXSEMIRING_TEST_DATA", ""), "text", "austen.txt.gz")).exists():
        pytest.skip("the Austen text is not here")
    text = js.load_corpus(path)
    ranked = [text.alphabet[label] for label in np.argsort(-np.bincount(text.symbols), stable=True)]
    wanted = dict(zip(ranked[200:230], 3 * [0, 20, 25, 30, 35, 40, 50, 64, 128, 256], strict=True))
    absent = {word for word, count in wanted.items() if not count}
    usable = collections.Counter(word for string in text if absent.isdisjoint(string) for word in string)
    wanted |= {word: usable[word] for word in ranked[600:2400:600]}
    totals = (js.Total(js.Symbol(word), count) for word, count in wanted.items())
    rows = js.select(KEY, text, 10_000, functools.reduce(operator.and_, totals, js.Total(ANY, 212_000)))
    found = collections.Counter(itertools.chain(*text[rows]))
    assert ({word: found[word] for word in wanted}, found.total(), len(set(rows))) == (wanted, 212_000, 10_000)


@pytest.mark.parametrize(
    ("size", "given", "limits", "message"),
    [
        (14, None, {}, "from 0 to 13 can be chosen"),
        (3, js.Total(A, 6), {}, "3 strings of this text can have from 0 to 5"),
        (6, js.Total(B, 0) & js.Total(A, 5), {}, r"'a'\), 5\) is impossible: with the conditions before it, .* 2 to 4"),
        (2, js.Total(js.Counted(2 * counts_of(A)), 5), {}, "from 0 to 8, but nothing between 4 and 6"),
        (2, js.Total(js.Counted([0, 1, 9] + [20] * 10), 15), {}, "nothing between 10 and 20"),
        (2, None, {"lengths": 4}, "2 of the strings must have 4 symbols, but the text has only 1 such"),
        (6, None, {"max_length": 1}, "0 to 1 symbols, but the text has only 5"),
        (2, js.Total(A, at_least=2, at_most=1), {}, "at_least is above at_most"),
        (0, js.Total(A, 1), {}, "from 0 to 0"),
    ],
)
def test_an_impossible_request_says_what_is_possible(size, given, limits, message):
    with pytest.raises(js.InfeasibleError, match=message):
        js.select(KEY, TEXT, size, given, **limits)


def test_a_request_that_trials_cannot_meet_is_refused_and_not_approximated():
    counts = np.random.default_rng(0).poisson(1, (24, 1000))
    given = functools.reduce(operator.and_, (js.Total(js.Counted(row), int(row[:500].sum())) for row in counts))
    with pytest.raises(js.TooLargeError, match="trials"):
        js.select(KEY, [[]] * 1000, 500, given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.Counted([1, -1]), "string 1 has -1"),
        (lambda: js.Counted([0.5]), "whole number"),
        (lambda: js.Counted([[1]]), "one count for each string"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(js.Counted([1]), 1)), "each of the text's 13 strings, but has 1"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(js.Counted([1] * 13) | A, 1)), "cannot be combined"),
        (lambda: js.sample(KEY, js.named("parity"), 1, js.Total(js.Counted([1]), 1)), "only in select"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(js.Symbol("A"), 0)), "did you mean 'a'"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(js.State(0), 0)), "strings alone do not decide"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(A, 1.5)), "one whole number"),
        (lambda: js.select(KEY, TEXT, 1, js.Total(A, -1)), "at least 0"),
        (lambda: js.select(KEY, TEXT, 3, lengths=[1, 2]), "one count for each of the 3 strings"),
        (lambda: js.select(KEY, TEXT, 2, js.Each(A, at_most=[1, 2])), "not to overlap"),
        (lambda: js.select(KEY, "text.txt", 2), "load_corpus"),
        (lambda: jax.jit(lambda key: js.select(key, TEXT, 2))(KEY), "outside jit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_nothing_and_everything_can_be_chosen():
    assert js.select(KEY, [], 0).tolist() == js.select(KEY, TEXT, 0, js.Total(A, 0), lengths=[]).tolist() == []
    assert sorted(js.select(KEY, TEXT, 13, js.Total(A, 9))) == list(range(13))
