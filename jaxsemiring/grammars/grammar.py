"""The weighted context-free grammar, as a pytree."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.events.events import Event, selection_of
from jaxsemiring.grammars.syntax import START, Right, Syntax, syntax_of
from jaxsemiring.grammars.treebank import frequencies, nodes_of_each
from jaxsemiring.grammars.trees import trees
from jaxsemiring.numerics.sizes import GRAMMAR_RULES
from jaxsemiring.numerics.staging import known_true, numpy_for, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.models import Stackable
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.shapes import compiled
from jaxsemiring.semirings.weights import as_semiring, as_weights, converted, stack_weights
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import Alphabet, listed, suggestion
from jaxsemiring.strings.corpus import Corpus


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Grammar(Stackable):
    """A weighted context-free grammar. Its only leaves are its weights, so `jit`, `vmap` and `grad` take it whole.

    Rules may be long, empty, unary, left-recursive or useless, and their weights need not sum to 1.

    >>> Grammar.from_rules([("S", ["S", "S"], 0.4), ("S", ["a"], 0.6)])
    Grammar(2 rules, 1 nonterminals, 1 symbols, Real())
    """

    weights: Element
    """An element of the semiring for each rule, in order."""
    syntax: Syntax = dataclasses.field(metadata={"static": True})
    semiring: Semiring = dataclasses.field(metadata={"static": True})

    noun = "grammar"

    @classmethod
    def from_rules(
        cls,
        rules: Iterable[tuple[str, Right, Any]],
        start: str | None = None,
        *,
        semiring: Semiring | None = None,
        alphabet: Iterable[str] | None = None,
        nonterminals: Iterable[str] = (),
    ) -> "Grammar":
        """A grammar from a list of rules, which keep their order. Costs their total length.

        Args:
            rules: Tuples `(left, right, weight)`, where `right` is a list of symbols. A name that is on no left side is
                a terminal, and so is `Terminal(name)`. Weights may be traced.
            start: The nonterminal at the root of every derivation. By default, the first rule's left side.
            semiring: That of the weights. By default `Real()`.
            alphabet: The terminals, in order. By default those of the rules, sorted.
            nonterminals: Names that are nonterminals even if they have no rule.

        Returns:
            The grammar.

        Raises:
            ValueError: A rule is malformed, a weight is outside the semiring, `start` is no nonterminal, or a terminal
                is not in `alphabet`.

        >>> dyck = Grammar.from_rules([("S", ["(", "S", ")", "S"], 0.25), ("S", [], 0.75)], start="S")
        >>> dyck.alphabet, dyck.weights.tolist()
        (('(', ')'), [0.25, 0.75])
        """
        s = as_semiring(Real() if semiring is None else semiring)
        rules = list(rules)
        for index, rule in enumerate(rules):
            if not isinstance(rule, tuple | list) or len(rule) != 3:
                raise ValueError(f"rule {index} should be (left, right, weight), but is {rule!r:.60}")
        syntax = syntax_of([rule[:2] for rule in rules], start, alphabet, nonterminals)
        (weights,) = stack_weights(s, [[rule[2] for rule in rules]], [np.arange(len(rules))], [len(rules)])
        grammar = cls(as_weights(s, weights), syntax, s)
        grammar.check_weights()
        return grammar

    @classmethod
    def from_trees(cls, trees: Iterable[str], *, parents: bool = False) -> "Grammar":
        """The rules that some trees use, each weighted by its share of its left side's uses. Costs their size.

        Args:
            trees: Texts in brackets, as `trees` writes them. Each may hold several trees, and a tree may stand inside
                one more pair of brackets. In a word, `-LRB-` and `-RRB-` are read as round brackets.
            parents: Whether to mark each node with its parent's label, as in `NP^S`. Roots are not marked, nor is a
                label that only ever stands over one word.

        Returns:
            A grammar over `Real()`. Its start is the trees' root, or if they have several a new `ROOT` above them.

        Raises:
            ValueError: There are no trees, or one is malformed.

        >>> Grammar.from_trees(["(S (N owls) (V hum))", "(S (N bees) (V hum))"]).rules
        [('S', ['N', 'V'], 1.0), ('N', ['owls'], 0.5), ('N', ['bees'], 0.5), ('V', ['hum'], 1.0)]
        """
        return cls.from_rules(frequencies(nodes_of_each(trees), parents))

    @property
    def alphabet(self) -> Alphabet:
        """The terminals."""
        return self.syntax.alphabet

    @property
    def nonterminals(self) -> Alphabet:
        """The start symbol, and then the others in the order of their first rules."""
        return self.syntax.nonterminals

    @property
    def start(self) -> str:
        """The nonterminal at the root of every derivation."""
        return self.nonterminals[START]

    @property
    def rules(self) -> list[tuple[str, Right, Any]]:
        """The rules as `from_rules` takes them. A weight that is one concrete number is a Python number.

        >>> Grammar.from_rules([("S", ["a", "S"], 0.25), ("S", [], 0.75)]).rules
        [('S', ['a', 'S'], 0.25), ('S', [], 0.75)]
        """
        self.require_single()
        weights = on_host(self.weights)
        if isinstance(weights, np.ndarray) and weights.ndim == 1:
            each = weights.tolist()
        else:
            each = [elements.take(weights, rule) for rule in range(len(self.syntax.lefts))]
        return [(*sides, weight) for sides, weight in zip(self.syntax.spelt(), each, strict=True)]

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of a batch of grammars, which share their rules. It is empty for one grammar."""
        return self.semiring.shape(self.weights)[:-1]

    def replace(
        self,
        *,
        weights: Element | None = None,
        semiring: Semiring | None = None,
        start: str | None = None,
        alphabet: Iterable[str] | None = None,
    ) -> "Grammar":
        """A copy with the same rules, and some other things changed.

        Args:
            weights: An element for each rule, in order. They may be traced.
            semiring: The semiring in which to read the weights. They are not converted: see `to`.
            start: Another of the nonterminals.
            alphabet: Another order of the terminals, or more of them.

        Returns:
            The new grammar.

        Raises:
            ValueError: There is not one weight for each rule, `start` is no nonterminal, or `alphabet` lacks a symbol.

        >>> Grammar.from_rules([("S", ["a"], 1.0)]).replace(weights=[0.5]).rules
        [('S', ['a'], 0.5)]
        """
        s, syntax = as_semiring(self.semiring if semiring is None else semiring), self.syntax
        weights = as_weights(s, self.weights if weights is None else weights)
        if s.shape(weights) != (expected := (*self.batch, len(syntax.lefts))):
            raise ValueError(f"weights should have the shape {expected}, one for each rule, but has {s.shape(weights)}")
        if start is not None or alphabet is not None:
            start, alphabet = self.start if start is None else start, self.alphabet if alphabet is None else alphabet
            syntax = syntax_of(syntax.spelt(), start, alphabet, self.nonterminals)
        return Grammar(weights, syntax, s)

    def to(self, semiring: Semiring) -> "Grammar":
        """The same probabilities over another semiring: Tropical is -ln p, and Boolean is p > 0.

        Args:
            semiring: The new one.

        Returns:
            A grammar with the same rules.

        Raises:
            ValueError: A weight is invalid, or too small or too large for the new semiring; under a trace it becomes
                NaN. Or one of the semirings has no conversion through logarithms.

        >>> from jaxsemiring import Log
        >>> Grammar.from_rules([("S", ["a"], 1.0)]).to(Log()).rules
        [('S', ['a'], 0.0)]
        """
        if as_semiring(semiring) == self.semiring:
            return self
        self.check_weights()
        (weights,) = converted(self.semiring, semiring, [self.weights])
        return Grammar(weights, self.syntax, semiring)

    def trees(self, corpus: Corpus) -> list[str]:
        """The derivations by which a corpus was sampled, in brackets. Costs their size.

        Args:
            corpus: One corpus that `sample` drew from a grammar with these rules, or some of its strings.

        Returns:
            A tree for each string, in the grammar's own rules. Round brackets in a symbol are spelt `-LRB-` and
            `-RRB-`. A symbol with white space is a JSON string, and an empty rule is a node without children.

        Raises:
            ValueError: The corpus was not sampled, or was sampled from other rules.

        >>> from jaxsemiring import sample
        >>> pairs = Grammar.from_rules([("S", ["S", "S"], 0.4), ("S", ["a"], 0.6)])
        >>> pairs.trees(sample(jax.random.key(0), pairs, 1, lengths=2))
        ['(S (S a) (S a))']
        """
        return trees(self.syntax, corpus)

    def rule_mask(self, left: str, right: Right) -> Bool[np.ndarray, " rules"]:
        """The rules with these two sides. Raises a `ValueError` if there is none."""
        mask = self.nonterminal_mask(left)
        numbered = tuple(map(self.syntax.number_of, right))
        mask &= np.array([other == numbered for other in self.syntax.rights], bool)
        if not mask.any():
            raise ValueError(f"the grammar has no rule {left} -> {list(right)}; grammar.rules lists those that it has")
        return mask

    def nonterminal_mask(self, name: str) -> Bool[np.ndarray, " rules"]:
        """The rules that expand a nonterminal. Raises a `ValueError` if there is no such nonterminal."""
        if name not in self.nonterminals.ids:
            names = listed(self.nonterminals) + suggestion(name, self.nonterminals)
            raise ValueError(f"unknown nonterminal {name!r:.40}: the grammar has {names}")
        return self.syntax.parent == self.nonterminals.ids[name]

    def counts_of(self, event: Event) -> Int[Any, " rules"]:
        """How often an event occurs in each rule: once if it names the rule, and once for each terminal it names."""
        return self.syntax.counts(*selection_of(event, self))

    def padded_weights(self) -> Element:
        """With at least one spare entry, which means nothing, up to a size that other grammars share."""
        xp = numpy_for(self)  # NumPy compiles nothing for a new number of rules.
        rules, axis = len(self.syntax.lefts), len(self.batch)
        spare = [(0, 0)] * axis + [(0, GRAMMAR_RULES(rules + 1) - rules)]
        return jax.tree.map(lambda leaf: xp.pad(leaf, spare + [(0, 0)] * (leaf.ndim - axis - 1)), self.weights)

    def check_weights(self) -> Int[Array, "*batch"]:
        """Raise on a weight that the semiring does not allow. Under a trace, return the status."""
        is_invalid = ~on_host(compiled(self.semiring, "is_valid", self.padded_weights()))[..., : len(self.syntax.lefts)]
        if known_true(is_invalid):
            rule = np.argwhere(is_invalid)[0, -1]
            left, right = self.syntax.spelt()[rule]
            raise ValueError(
                f"the weight of rule {rule}, {left} -> {right}, is NaN, negative or otherwise outside {self.semiring!r}"
            )
        return is_invalid.any(-1) * np.int32(Status.INVALID)

    def __repr__(self) -> str:
        return f"Grammar({''.join(f'{size} x ' for size in self.batch)}{self.syntax!r}, {self.semiring!r})"
