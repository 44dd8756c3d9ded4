"""Differentiable semirings and weighted automata in JAX, with exact count-controlled sampling."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.best import best_path
from jaxsemiring.automata.events import AnySymbol, Arcs, Event, Leaving, State, Symbol, Transition
from jaxsemiring.automata.lift import lift
from jaxsemiring.automata.named import named, names
from jaxsemiring.automata.normalise import push, uniform
from jaxsemiring.automata.random import random_pdfa
from jaxsemiring.automata.scores import log_prob, string_weight
from jaxsemiring.automata.statistics import (
    entropy,
    entropy_pathsum,
    expected_count,
    expected_length,
    expected_visits,
    state_entropy,
)
from jaxsemiring.automata.sums import backward, forward, pathsum
from jaxsemiring.errors import DivergenceError, FormatError, InfeasibleError, TooLargeError
from jaxsemiring.formats.files import load, load_corpus
from jaxsemiring.linalg.matrices import closure, matmul
from jaxsemiring.sampling.constraints import Total
from jaxsemiring.sampling.evidence import log_evidence
from jaxsemiring.sampling.occurrences import occurrences
from jaxsemiring.sampling.sample import sample
from jaxsemiring.sampling.table import count_log_probs
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.marginal import Marginal
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.tropical import Tropical
from jaxsemiring.semirings.viterbi import Viterbi
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

__all__ = [
    "AnySymbol",
    "Arcs",
    "Automaton",
    "Boolean",
    "Corpus",
    "DivergenceError",
    "Event",
    "FormatError",
    "InfeasibleError",
    "Law",
    "Leaving",
    "Log",
    "Marginal",
    "Real",
    "Semiring",
    "State",
    "Status",
    "Symbol",
    "TooLargeError",
    "Total",
    "Transition",
    "Tropical",
    "Viterbi",
    "backward",
    "best_path",
    "closure",
    "count_log_probs",
    "entropy",
    "entropy_pathsum",
    "expected_count",
    "expected_length",
    "expected_visits",
    "forward",
    "lift",
    "load",
    "load_corpus",
    "log_evidence",
    "log_prob",
    "matmul",
    "named",
    "names",
    "occurrences",
    "pathsum",
    "push",
    "random_pdfa",
    "sample",
    "state_entropy",
    "string_weight",
    "uniform",
]
