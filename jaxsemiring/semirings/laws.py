"""Checking on examples that a semiring is one, and that it keeps its promises."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.numerics.programs import program
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element, concatenate, float_dtype, moveaxis, reshape, take
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.shapes import compiled

_MOST_TRIPLES = 1000
_ROUNDINGS = 1024  # The tolerance, in units of the float's precision.
_SHAKES = 4  # How many times the operands are disturbed, to see how much of a result is rounding.


class _Claim(NamedTuple):
    """For each triple of elements, `found` should equal `expected`, or else `alternative`."""

    law: str
    operands: str
    """The letters of those that the law mentions."""
    found: Element
    expected: Element
    alternative: Element = None


def check_laws(s: Semiring, elements: Element) -> None:
    """Test on examples that a semiring is one, and that it keeps its promises.

    This checks the axioms, the unfolding of `star`, the laws that `s` declares, and its own `sum`, `segment_sum`,
    `matmul` and `power`. Rounding is forgiven, but not overflow or underflow.

    Args:
        s: The semiring.
        elements: Some of its elements, along any leading axes. Zero and one are added to them. Up to eight are tried in
            every triple, and more in a fixed sample of triples.

    Raises:
        AssertionError: A law is broken. The message names it, with the elements and the two results.
        ValueError: There is no element, or one is not valid.

    >>> check_laws(Real(), jnp.array([0.25, 0.5, 3.0, jnp.inf]))
    """
    operands = _operands(s, elements)
    random = np.random.default_rng(0)

    @functools.cache  # They are needed only if a claim fails the plain comparison.
    def shaken_claims() -> list[list[_Claim]]:
        return [list(_claims(s, **_shake(random, operands))) for _ in range(_SHAKES)]

    for number, claim in enumerate(_claims(s, **operands)):
        if _holds(s, claim, []).all():
            continue
        # Where terms cancel, rounding is magnified. The same claim on shaken operands shows by how much.
        holds = _holds(s, claim, [claims[number] for claims in shaken_claims()])
        if not holds.all():
            triple = holds.argmin()
            given = ", ".join(f"{name} = {_show(operands[name], triple)}" for name in claim.operands)
            sides = f"{_show(claim.found, triple)} against {_show(claim.expected, triple)}"
            raise AssertionError(f"{s!r} breaks {claim.law}: with {given} it gives {sides}")


def _operands(s: Semiring, elements: Element) -> dict[str, Element]:
    """The triples a, b and c, and the elements x whose star is taken, all along one axis."""
    pool = _pool(s, elements)
    size = s.shape(pool)[0]
    a, b, c = _triples(size)
    # A star need not be defined at one, unless the caller lists it.
    zero, one = size - 2, size - 1
    x = np.where(a == one, zero, a)
    return {"a": take(pool, a), "b": take(pool, b), "c": take(pool, c), "x": take(pool, x)}


def _pool(s: Semiring, elements: Element) -> Element:
    """The elements along one axis, then zero and one."""
    elements = s.as_element(elements)
    shape = s.shape(elements)
    if not math.prod(shape):
        raise ValueError("check_laws needs at least one element")
    elements = reshape(elements, len(shape), (math.prod(shape),))
    is_valid = np.asarray(compiled(s, "is_valid", elements))
    if not is_valid.all():
        raise ValueError(f"{_show(elements, is_valid.argmin())} is not a valid element of {s!r}")
    return jax.device_get(_with_identities(s, elements))


@program(light=True)
def _with_identities(s: Semiring, elements: Element) -> Element:
    return concatenate([elements, s.zeros_like(elements, (1,)), s.ones_like(elements, (1,))])


def _triples(size: int) -> Int[np.ndarray, "3 triples"]:
    if size**3 <= _MOST_TRIPLES:
        return np.indices((size, size, size)).reshape(3, -1)
    # Three shuffles of one list, so that every element is tried in every place.
    each = np.arange(max(size, _MOST_TRIPLES)) % size
    return np.random.default_rng(0).permuted(np.stack([each, each, each]), axis=1)


def _show(a: Element, index: int | np.integer) -> str:
    return str(jax.tree.map(lambda leaf: np.asarray(leaf)[index].tolist(), a))


# The laws. Every operand has one shape, so each operation is compiled once.


def _operations(s: Semiring, *names: str) -> list[Callable[..., Element]]:
    return [functools.partial(compiled, s, name) for name in names]


def _claims(s: Semiring, a: Element, b: Element, c: Element, x: Element) -> Iterator[_Claim]:
    yield from _axioms(s, a, b, c, x)
    yield from _declared_laws(s, a, b, x)
    yield from _fast_paths(s, a, b, c)


def _axioms(s: Semiring, a: Element, b: Element, c: Element, x: Element) -> Iterator[_Claim]:
    add, mul, star = _operations(s, "add", "mul", "star")
    zero, one = compiled(s, "zeros_like", a), compiled(s, "ones_like", a)
    yield _Claim("the identity of add, a + 0 = a", "a", add(a, zero), a)
    yield _Claim("the commutativity of add, a + b = b + a", "ab", add(a, b), add(b, a))
    yield _Claim("the associativity of add, (a + b) + c = a + (b + c)", "abc", add(add(a, b), c), add(a, add(b, c)))
    yield _Claim("the identity of mul, 1 a = a", "a", mul(one, a), a)
    yield _Claim("the identity of mul, a 1 = a", "a", mul(a, one), a)
    yield _Claim("annihilation, 0 a = 0", "a", mul(zero, a), zero)
    yield _Claim("annihilation, a 0 = 0", "a", mul(a, zero), zero)
    yield _Claim("the associativity of mul, (a b) c = a (b c)", "abc", mul(mul(a, b), c), mul(a, mul(b, c)))
    yield _Claim("left distributivity, a (b + c) = a b + a c", "abc", mul(a, add(b, c)), add(mul(a, b), mul(a, c)))
    yield _Claim("right distributivity, (a + b) c = a c + b c", "abc", mul(add(a, b), c), add(mul(a, c), mul(b, c)))
    yield _Claim("the unfolding of star, x* = 1 + x x*", "x", star(x), add(one, mul(x, star(x))))
    yield _Claim("the unfolding of star, x* = 1 + x* x", "x", star(x), add(one, mul(star(x), x)))


def _declared_laws(s: Semiring, a: Element, b: Element, x: Element) -> Iterator[_Claim]:
    add, mul, star, to_log, from_log = _operations(s, "add", "mul", "star", "to_log", "from_log")
    if Law.COMMUTATIVE in s.laws:
        yield _Claim("Law.COMMUTATIVE (the commutativity of mul), a b = b a", "ab", mul(a, b), mul(b, a))
    if Law.IDEMPOTENT in s.laws:
        yield _Claim("Law.IDEMPOTENT, a + a = a", "a", add(a, a), a)
    if Law.SELECTIVE in s.laws:
        yield _Claim("Law.SELECTIVE, a + b is a or b", "ab", add(a, b), a, b)
    if Law.PROBABILISTIC in s.laws:
        if not (s.overrides("to_log") and s.overrides("from_log")):
            raise AssertionError(f"{s!r} breaks Law.PROBABILISTIC, which needs to_log and from_log")
        log_add, log_mul, log_star = _operations(Log(), "add", "mul", "star")
        yield _Claim("Law.PROBABILISTIC, from_log undoes to_log", "a", from_log(to_log(a)), a)
        yield _Claim("Law.PROBABILISTIC, add is +", "ab", add(a, b), from_log(log_add(to_log(a), to_log(b))))
        yield _Claim("Law.PROBABILISTIC, mul is *", "ab", mul(a, b), from_log(log_mul(to_log(a), to_log(b))))
        yield _Claim("Law.PROBABILISTIC, star is 1 / (1 - x)", "x", star(x), from_log(log_star(to_log(x))))
    if s.linear:
        yield _Claim("linear, add is +", "ab", add(a, b), compiled(Real(), "add", a, b))
        yield _Claim("linear, mul is *", "ab", mul(a, b), compiled(Real(), "mul", a, b))


def _fast_paths(s: Semiring, a: Element, b: Element, c: Element) -> Iterator[_Claim]:
    add, mul = _operations(s, "add", "mul")
    zero, one = compiled(s, "zeros_like", a), compiled(s, "ones_like", a)
    expected = {
        "sum": {"of a, b and c": add(add(a, b), c), "of no terms": zero},
        "segment_sum": {"of b": b, "of no terms": zero, "of a and c": add(a, c)},
        "matmul": {
            "[a, b, c] by [b, c, c]": add(add(mul(a, b), mul(b, c)), mul(c, c)),
            "[c, a, a] by [b, c, c]": add(add(mul(c, b), mul(a, c)), mul(a, c)),
        },
        "power": {"0 of a": one, "3 of a": mul(a, mul(a, a))},
    }
    for name, results in _run_fast_paths(s, a, b, c).items():
        for (case, right), found in zip(expected[name].items(), results, strict=True):
            yield _Claim(f"the agreement of {name} with add and mul, in {name} {case}", "abc", found, right)


@program
def _run_fast_paths(s: Semiring, a: Element, b: Element, c: Element) -> dict[str, list[Element]]:
    """The cases of `_fast_paths`, in its order, for the methods that the semiring has its own version of."""
    terms = jax.tree.map(lambda *leaves: jnp.stack(leaves), a, b, c)

    def rows(stacked: Element) -> list[Element]:
        return [take(stacked, row) for row in range(s.shape(stacked)[0])]

    def products() -> Element:
        left = take(terms, np.array([[0, 1, 2], [2, 0, 0]]))
        column = take(terms, np.array([[1], [2], [2]]))
        product = jax.vmap(s.matmul, 2, 2)(left, column)  # The triples are the third axis.
        return take(product, (slice(None), 0))

    paths = {
        "sum": lambda: [s.sum(moveaxis(terms, 0, 1), 1), s.sum(take(terms, slice(0)), 0)],
        "segment_sum": lambda: rows(s.segment_sum(terms, jnp.array([2, 0, 2]), 3)),
        "matmul": lambda: rows(products()),
        "power": lambda: [s.power(a, 0), s.power(a, 3)],
    }
    return {name: run() for name, run in paths.items() if s.overrides(name)}


# Equality up to rounding.


def _shake(random: np.random.Generator, a: Element) -> Element:
    """Each float moved at random within the tolerance. How far a result then moves shows what cancels in it."""

    def shake(leaf: np.ndarray) -> np.ndarray:
        if float_dtype(leaf) is None:
            return leaf
        factors = 1 + _tolerance(leaf) * random.uniform(-1, 1, leaf.shape)
        return (leaf * factors).astype(leaf.dtype)

    return jax.tree.map(shake, a)


def _tolerance(leaf: np.ndarray) -> float:
    eps = float(jnp.finfo(leaf.dtype).eps)
    return min(_ROUNDINGS * eps, math.sqrt(eps))  # In half precision, so many roundings would forgive anything.


def _holds(s: Semiring, claim: _Claim, shaken: list[_Claim]) -> Bool[np.ndarray, " triples"]:
    if jax.tree.map(jnp.shape, claim.found) != jax.tree.map(jnp.shape, claim.expected):
        raise AssertionError(f"{s!r} breaks {claim.law}: the two sides differ in structure or shape")

    def equals(other: Element) -> np.ndarray:
        results = claim.found, other, *(near.found for near in shaken)
        blurred = [compiled(s, "blurred", result) for result in results]
        zeros = compiled(s, "zeros_like", other)
        flags = jax.tree.map(_is_close, *jax.device_get([zeros, *blurred]))
        by_leaf = [leaf.reshape(len(leaf), -1).all(1) for leaf in jax.tree.leaves(flags)]
        return np.all(by_leaf, 0)

    holds = equals(claim.expected)
    return holds if claim.alternative is None else holds | equals(claim.alternative)


def _is_close(zero: np.ndarray, found: np.ndarray, expected: np.ndarray, *shaken: np.ndarray) -> np.ndarray:
    if float_dtype(found) is None:
        return found == expected
    tolerance = _tolerance(found)
    with np.errstate(invalid="ignore", over="ignore"):
        # Where zero is infinite the floats are logarithms, whose rounding does not shrink near 0.
        scale = np.abs(found) + np.isinf(zero)
        slack = tolerance * scale + jnp.finfo(found.dtype).tiny  # XLA flushes what is below that to zero.
        for near in shaken:
            move = np.abs(near - found)
            slack += np.where(np.isfinite(move), move, 0)
        is_near = np.isfinite(found) & (np.abs(found - expected) <= slack)
    return (found == expected) | is_near
