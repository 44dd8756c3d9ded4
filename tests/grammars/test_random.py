import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import random_pcfg

KEY = jax.random.key(0)


@pytest.mark.parametrize(("size", "symbols", "binary_rules"), [(20, 10, 4), (30, 30, 1), (1, 1, 4)])
def test_it_is_proper_and_connected_and_has_its_mean_length(size, symbols, binary_rules):
    grammar = random_pcfg(KEY, size, symbols, binary_rules=binary_rules, mean_length=3)
    assert (len(grammar.nonterminals), len(grammar.alphabet)) == (size, symbols)
    distinct = {(left, *right) for left, right, _ in grammar.rules}
    assert len(distinct) == len(grammar.rules) == size * (min(binary_rules, size**2) + min(2, symbols))

    totals, children = np.zeros(size), np.zeros((size, size + 1))  # The last column is for the terminals.
    for left, right, weight in grammar.rules:
        totals[int(left[1:])] += weight
        for child in right:
            children[int(left[1:]), int(child[1:]) if child in grammar.nonterminals else size] += weight
    np.testing.assert_allclose(totals, 1, rtol=1e-6)
    np.testing.assert_allclose(np.linalg.solve(np.eye(size) - children[:, :size], children[:, size]), 3, rtol=1e-5)
    assert np.all(np.linalg.matrix_power(np.eye(size) + children[:, :size], size)[0] > 0)


def test_the_key_decides():
    assert random_pcfg(KEY).rules == random_pcfg(jax.random.PRNGKey(0)).rules != random_pcfg(jax.random.key(1)).rules


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: random_pcfg(KEY, 0), ValueError, "num_nonterminals must be at least 1"),
        (lambda: random_pcfg(KEY, terminal_rules=1.5), ValueError, "terminal_rules must be one whole number"),
        (lambda: random_pcfg(KEY, mean_length=1), ValueError, "mean_length must be finite and above 1"),
        (lambda: random_pcfg(jax.random.split(KEY)), ValueError, "takes one key"),
        (lambda: jax.jit(random_pcfg)(KEY), ValueError, "cannot run under jit"),
        (lambda: random_pcfg(KEY, 10**9), js.TooLargeError, "over 1,000,000 rules"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
