"""The weights and probabilities of strings, and of their next symbols, under any kind of model."""

from jaxtyping import Array, Float

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.prepared import answer_for
from jaxsemiring.automata.reading import scores as paths
from jaxsemiring.automata.reading.routes import language_model
from jaxsemiring.errors import no_model
from jaxsemiring.grammars.charts import prediction
from jaxsemiring.grammars.charts import scores as charts
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import head
from jaxsemiring.reading.predictions import by_string
from jaxsemiring.reading.reader import Readable
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus, Strings, width_of
from jaxsemiring.strings.sentences import as_corpus
from jaxsemiring.strings.text import text_of
from jaxsemiring.strings.translation import over, readable


def string_weight(
    machine: Automaton | Grammar, strings: Strings, *, width: int | None = None, unknown: str | None = None
) -> Element:
    """For each string, the sum of the paths or derivations that yield it, in the model's semiring.

    A symbol costs O(1) if the machine is concrete and deterministic, and as much again for each back-off arc in a row.
    In any other machine it costs O(states + arcs) and an epsilon closure. With a grammar, a string costs a chart,
    O(rules * length^3).

    Args:
        machine: One `Automaton` or `Grammar`.
        strings: A `Corpus`, or lists of symbols. Markers `<s>` and `</s>` round them are left out, unless the model
            reads those.
        width: A bound on the lengths of a traced corpus, so that many strings are read at once. A longer one is NaN.
        unknown: The symbol to read for each one that the alphabet lacks, by default its `<unk>` or `<UNK>`. If it
            has neither, or this is `""`, such a symbol gives its string the weight zero, with a warning.

    Returns:
        An element for each string. Under a trace, NaN stands for the errors below that depend on values.

    Raises:
        TooLargeError: A grammar's chart would not fit in memory.
        ValueError: A weight is invalid, `unknown` is not in the alphabet, or a string's weight is too small or too
            large for plain floats. Over `Real`, that of a long sentence is: use `Log`, or `log_prob`.

    >>> string_weight(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], []]).tolist()
    [1.0, 2.0]
    """
    if isinstance(machine, Grammar):
        return charts.string_weight(machine, strings, width=width, unknown=unknown)
    corpus = _as_read(machine, strings, unknown, "string_weight")
    return paths.string_weight(machine, *text_of(corpus, machine.alphabet, width), len(corpus))


def log_prob(
    machine: Automaton | Grammar | Readable, strings: Strings, *, width: int | None = None, unknown: str | None = None
) -> Float[Array, " strings"]:
    """The natural logarithm of each string's probability: its weight over the pathsum. Costs one of each.

    Args:
        machine: One `Automaton` or `Grammar`, over a probabilistic semiring such as `Real` or `Log`; a network; or
            the result of `from_logits` or `from_pretrained`.
        strings: A `Corpus`, or lists of symbols. Markers `<s>` and `</s>` round them are left out, unless the model
            reads those.
        width: A bound on the lengths of a traced corpus, so that many strings are read at once. A longer one is NaN.
        unknown: The symbol to read for each one that the alphabet lacks, by default its `<unk>` or `<UNK>`. If it
            has neither, or this is `""`, such a symbol makes its string impossible, with a warning.

    Returns:
        A number for each string, which is -inf for an impossible one. Under a trace, NaN stands for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The model has no string.
        TooLargeError: A grammar's chart would not fit in memory.
        ValueError: A weight is invalid, or `unknown` is not in the alphabet.

    >>> log_prob(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"]]).tolist()
    [-1.386...]
    """
    if isinstance(machine, Grammar):
        return charts.log_prob(machine, strings, width=width, unknown=unknown)
    if isinstance(machine, Automaton) or not isinstance(machine, Readable):
        corpus = _as_read(machine, strings, unknown, "log_prob")
        return paths.log_prob(machine, *text_of(corpus, machine.alphabet, width), len(corpus))
    corpus = as_corpus(strings, alphabet := Alphabet(machine.reader.alphabet or ()), unknown)
    text, bound = text_of(corpus, alphabet, width)
    return text.or_nan(head(machine.reader.weights(text, bound), len(corpus)))


def next_log_probs(
    machine: Automaton | Grammar | Readable, corpus: Corpus, *, width: int | None = None
) -> Float[Array, "strings positions symbols"]:
    """For each prefix of each string, the log-probability of every symbol that may come next, and of the end.

    After one closure, a position costs O(symbols) in a deterministic machine, and as much again for each back-off arc
    in a row. In any other machine it costs O(arcs) and the epsilons. A grammar costs a chart, which is cubic in
    the string's length (Jelinek and Lafferty, 1991).

    Args:
        machine: An `Automaton` or a `Grammar`, over a probabilistic semiring; a network; or the result of
            `from_logits` or `from_pretrained`.
        corpus: The strings. They are read as by `string_weight`, so markers take no position.
        width: A bound on their lengths, by default the longest. A traced corpus needs one.

    Returns:
        An array with `width + 1` positions, of which position `t` predicts symbol `t`. The columns are the machine's
        alphabet, and then end-of-string. Rows past a string's end are 0, and rows after a prefix that the machine
        cannot produce are -inf. Under a trace, NaN stands for the errors below.

    Raises:
        ValueError: A string is longer than `width`.
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        TooLargeError: The result would hold more than 2^30 numbers.

    >>> import jax.numpy as jnp
    >>> halves = Automaton.from_arcs([(0, 1, "a", 1.0), (1, 1, "a", 0.5)], {0: 1.0}, {1: 0.5})
    >>> jnp.exp(next_log_probs(halves, Corpus.from_strings([["a"]]))).tolist()
    [[[1.0, 0.0], [0.5, 0.5]]]
    """
    checked_corpus(corpus, "next_log_probs")
    if isinstance(machine, Grammar):
        corpus = as_corpus(corpus, machine.alphabet, None)
        return prediction.next_log_probs(machine, corpus, width_of(corpus, width))
    if not isinstance(machine, Automaton) and isinstance(machine, Readable):
        corpus = as_corpus(corpus, alphabet := Alphabet(machine.reader.alphabet or ()), None)
        return by_string(machine.reader, readable(corpus, alphabet, width), width)
    corpus = over(_as_read(machine, corpus, None, "next_log_probs"), machine.alphabet)
    reader, status = language_model(machine, "next_log_probs", corpus)
    return answer_for(machine, status, by_string(reader, corpus, width))


def _as_read(machine: Automaton, strings: Strings, unknown: str | None, purpose: str) -> Corpus:
    if not isinstance(machine, Automaton):
        raise no_model(machine, purpose)
    return as_corpus(strings, checked_machine(machine, backoff=True).alphabet, unknown, machine.known_labels)
