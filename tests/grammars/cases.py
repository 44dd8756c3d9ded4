"""Grammars whose values are known in closed form, and a slow reference that knows nothing of normal forms."""

import functools
import itertools
import math

import numpy as np

from jaxsemiring.grammars.grammar import Grammar


def grammar(text, **options):
    """From lines such as "S: S S 0.4 | a 0.6", which may be joined by semicolons."""
    rules = []
    for line in text.split(";"):
        left, rights = line.split(":")
        rules += [(left.strip(), right.split()[:-1], float(right.split()[-1])) for right in rights.split("|")]
    return Grammar.from_rules(rules, **options)


BINARY = "S: S S .4 | a .6"
INCONSISTENT = "S: S S .6 | a .4"
CRITICAL = "S: S S .5 | a .5"
DYCK = "S: a S b S .4 | .6"
NULLABLE = "S: S S .3 | a .4 | .3"
NEARLY_ALWAYS_EMPTY = "S: S S .5 | .4999999 | a 1e-7"
UNARY_CYCLE = "S: A .5 | a .5; A: S .4 | b .6; X: X X 9 | a 9"
CRITICAL_BELOW = "S: a S .5 | B .5; B: B B .5 | b .5"
TWO_READINGS = "S: A .5 | B .5; A: a a A .9 | .1; B: a a B .01 | a .99"
AWKWARD = (  # Long, empty, unary, cyclic, left-recursive, repeated, useless and unnormalised.
    "S: A B A .2 | S a .1 | B .3 | b .7 | b .1 | S D 5; A: .4 | a A B b .1 | S .05 | A A .1; "
    "B: A .3 | a 1.1 | b S .1; D: D a 2; U: U U 3 | 3"
)


def totals(rules, terminal=1.0, add=sum):
    """The sum of each nonterminal, by plain iteration."""
    sums = dict.fromkeys((left for left, _, _ in rules), 0.0)
    for _ in range(400):
        terms = [(left, weight * math.prod(sums.get(x, terminal) for x in right)) for left, right, weight in rules]
        sums = {name: min(add(term for left, term in terms if left == name), 1e30) for name in sums}
    return sums


def weigher(rules, add=sum, open_ended=False):
    """The function from a nonterminal and a string to its weight, by trying every way to cut it among the children.

    If it is `open_ended`, the weight is that of all the strings that begin so.
    """
    names = list(dict.fromkeys(left for left, _, _ in rules))
    whole = weigher(rules, add) if open_ended else None
    ends = totals(rules, float(open_ended), add)

    @functools.cache
    def weights(string):
        if not string:
            return ends
        found = dict.fromkeys(names, 0.0)

        def of(symbol, part):
            if symbol not in found:
                return float(part == (symbol,) or (open_ended and not part))
            return (found if part == string else weights(part))[symbol]

        def ways(right):
            for cuts in itertools.combinations_with_replacement(range(len(string) + 1), len(right) - 1):
                spans = zip(right, (0, *cuts), (*cuts, len(string)), strict=True)
                # Children before the one that holds the last symbol are complete.
                yield math.prod(
                    (whole if open_ended and end < len(string) else of)(symbol, string[start:end])
                    for symbol, start, end in spans
                )

        for _ in range(60):
            terms = [(left, weight * add(ways(right))) for left, right, weight in rules if right]
            found = {name: min(add([0.0, *(t for left, t in terms if left == name)]), 1e30) for name in names}
        return found

    return lambda symbol, string: weights(tuple(string))[symbol] if symbol in names else float(string == (symbol,))


def strings_up_to(length, alphabet="ab"):
    return [list(string) for size in range(length + 1) for string in itertools.product(alphabet, repeat=size)]


def slope(function, point, step=1e-5):
    """The gradient, by central differences."""
    point = np.asarray(point)
    return np.array([(function(point + d) - function(point - d)) / (2 * step) for d in step * np.eye(len(point))])
