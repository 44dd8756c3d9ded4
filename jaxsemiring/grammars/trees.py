"""Reading the derivations that a sampled corpus records, once they are known to be of these rules.

A derivation is the numbers of its rules in preorder, which is the order in which a leftmost derivation applies them.
"""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxsemiring.grammars.replay import derives
from jaxsemiring.grammars.syntax import START, Syntax
from jaxsemiring.numerics.staging import known_true, on_host, require_concrete
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.fingerprint import fits

_NEEDS_QUOTES = re.compile(r"\s|^$")
_BRACKETS = str.maketrans({"(": "-LRB-", ")": "-RRB-"})
_CLOSE = -1
_FOREIGN = (
    "the corpus was not sampled from a grammar with these rules in this order, "
    "so the numbers that it records mean nothing here; use the grammar that drew it, whose weights may be changed"
)


def trees(syntax: Syntax, corpus: Corpus) -> list[str]:
    """See `Grammar.trees`."""
    if not isinstance(corpus, Corpus) or corpus.arcs is None or corpus.path_lengths is None:
        raise ValueError("only a sampled corpus records its derivations; best_parse finds the likeliest of any string")
    require_concrete(corpus, "trees gives text", "return the corpus instead")
    corpus.require_single("trees")
    checked_origin(syntax, corpus.check())
    ends = np.cumsum(np.asarray(corpus.path_lengths)).tolist()
    rules = np.asarray(corpus.arcs).tolist()
    return in_brackets(syntax, (rules[start:end] for start, end in itertools.pairwise([0, *ends])))


def in_brackets(syntax: Syntax, derivations: Iterable[Iterable[int]]) -> list[str]:
    """The Treebank has no quoting, so only a symbol that could not be one word is quoted.

    >>> from jaxsemiring import Grammar
    >>> in_brackets(Grammar.from_rules([("S", ["(", "S", ")", "S"], 0.25), ("S", [], 0.75)]).syntax, [[0, 1, 1]])
    ['(S -LRB- (S) -RRB- (S))']
    """
    names = [name.translate(_BRACKETS) for name in (*syntax.nonterminals, *syntax.alphabet)]
    # A plain " and a later one would pass for the two ends of a quoted symbol, but that never holds a tab.
    gaps = ["\t" if name.startswith('"') else " " for name in names]
    names = [json.dumps(name, ensure_ascii=False) if _NEEDS_QUOTES.search(name) else name for name in names]
    return [_bracketed(syntax, names, gaps, rules) for rules in derivations]


def _bracketed(syntax: Syntax, names: list[str], gaps: list[str], rules: Iterable[int]) -> str:
    """It keeps a stack of its own, since a tree may be deeper than Python's."""
    words, waiting, supply = list[str](), [START], iter(rules)
    gap = " "  # Before the next word.
    while waiting:
        symbol = waiting.pop()
        if symbol == _CLOSE:
            words.append(" )" if words[-1].endswith("\\") else ")")  # A backslash would escape the bracket.
        elif symbol >= len(syntax.nonterminals):
            words.append(gap + names[symbol])
        else:
            rule = next(supply, len(syntax.lefts))
            if rule >= len(syntax.lefts) or syntax.lefts[rule] != symbol:
                raise ValueError(_FOREIGN)
            words.append(f" ({names[symbol]}")
            waiting += [_CLOSE, *reversed(syntax.rights[rule])]
        gap = " " if symbol == _CLOSE else gaps[symbol]
    if next(supply, None) is not None:
        raise ValueError(_FOREIGN)
    return "".join(words)[1:]


def checked_origin(syntax: Syntax, corpus: Corpus) -> Bool[Any, ""]:
    """Whether the rules that a corpus records are this grammar's. It raises if they are known not to be."""
    # One without a fingerprint was put together by hand, or is from an .npz of version 1.
    is_own = derives(syntax, corpus) if corpus.fingerprint is None else fits(syntax.hashes, corpus)
    if known_true(~on_host(is_own)):
        raise ValueError(_FOREIGN)
    return is_own
