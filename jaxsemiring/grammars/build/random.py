"""Random probabilistic context-free grammars."""

import math

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.errors import TooLargeError
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import require_concrete, static_count
from jaxsemiring.strings.alphabet import letters

_MOST_RULES = 1_000_000


def random_pcfg(
    key: PRNGKeyArray,
    num_nonterminals: int = 20,
    num_symbols: int = 10,
    *,
    binary_rules: int = 4,
    terminal_rules: int = 2,
    mean_length: float = 5.0,
) -> Grammar:
    """A random grammar in Chomsky normal form, whose pathsum is 1 and whose strings have a chosen mean length.

    Each nonterminal has some rules `A -> B C` and some rules `A -> a`, whose right sides are drawn uniformly and
    without repeats. One binary rule of each nonterminal holds the next nonterminal, so that all can be reached. The
    binary rules of a nonterminal share the probability (L - 1) / (2 L - 1), which gives the mean length L, and its
    other rules share the rest. Both shares are divided by a flat Dirichlet draw.

    The rules are drawn on the host, in linear time, so this cannot run under `jit` or `vmap`.

    Args:
        key: A JAX random key. The same key gives the same grammar.
        num_nonterminals: They are "N0", which is the start, "N1", and so on.
        num_symbols: The size of the alphabet, which is "a", "b", ..., "z", "aa", ... A symbol may get no rule.
        binary_rules: How many binary rules each nonterminal has, if there are so many pairs.
        terminal_rules: How many rules with one terminal each nonterminal has, if there are so many symbols.
        mean_length: The mean number of symbols per string. Over half of the strings have one symbol whatever it is, so
            a large mean comes with a few very long strings.

    Returns:
        A grammar over `Real`.

    Raises:
        ValueError: A count is below 1, `mean_length` is not above 1, or an argument is traced.
        TooLargeError: The grammar would have over 1,000,000 rules or symbols.

    >>> random_pcfg(jax.random.key(0), num_nonterminals=5, num_symbols=3)
    Grammar(30 rules, 5 nonterminals, 3 symbols, Real())
    """
    seed = jax.random.key_data(key)
    require_concrete((seed, mean_length), "random_pcfg draws a grammar's rules")
    if seed.ndim != 1:
        raise ValueError("random_pcfg takes one key; call it for each key, and stack the grammars")
    if not 1 < mean_length < math.inf:
        raise ValueError(f"mean_length must be finite and above 1, not {mean_length}")

    size = static_count(num_nonterminals, "num_nonterminals", 1)
    num_symbols = static_count(num_symbols, "num_symbols", 1)
    binary_rules = min(static_count(binary_rules, "binary_rules", 1), size**2)
    terminal_rules = min(static_count(terminal_rules, "terminal_rules", 1), num_symbols)
    if max(size * (binary_rules + terminal_rules), num_symbols) > _MOST_RULES:
        raise TooLargeError(f"the grammar would have over {_MOST_RULES:,} rules or symbols; ask for fewer")

    rng = np.random.default_rng(np.asarray(seed))
    names, alphabet = [f"N{number}" for number in range(size)], letters(num_symbols)
    branching = (float(mean_length) - 1) / (2 * float(mean_length) - 1)  # This solves L = 2 L b + (1 - b).
    rules = []
    for number, left in enumerate(names):
        pairs = _pairs(rng, size, binary_rules, needed=(number + 1) % size)
        symbols = rng.choice(num_symbols, terminal_rules, replace=False)
        rights = [[names[child] for child in pair] for pair in pairs] + [[alphabet[symbol]] for symbol in symbols]
        weights = _shares(rng, branching, binary_rules) + _shares(rng, 1 - branching, terminal_rules)
        rules += [(left, right, weight) for right, weight in zip(rights, weights, strict=True)]
    return Grammar.from_rules(rules, alphabet=alphabet)


def _pairs(rng: np.random.Generator, size: int, count: int, needed: int) -> list[list[int]]:
    """So many different pairs of nonterminals, at least one of which holds the needed one."""
    pairs = np.column_stack(np.divmod(rng.choice(size**2, count, replace=False), size))
    if needed not in pairs:  # No other pair has it, so this one still differs from them all.
        pairs[0, rng.integers(2)] = needed
    return pairs.tolist()


def _shares(rng: np.random.Generator, total: float, count: int) -> list[float]:
    return (total * rng.dirichlet(np.ones(count))).tolist()
