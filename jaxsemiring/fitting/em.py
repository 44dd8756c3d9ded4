"""Expectation maximisation, for machines and grammars alike: expected counts are the gradient of a log-weight."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Generic

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.build.hmm import hmm, require_hmm_size
from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.fitting.choices import Choices, Logs, grammar_choices, machine_choices
from jaxsemiring.fitting.counts import Model
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums.distribution import checked_grammar
from jaxsemiring.numerics.double import eager_float64
from jaxsemiring.numerics.programs import derivatives, program
from jaxsemiring.numerics.progress import progress_bar
from jaxsemiring.numerics.staging import is_eager, on_host, static_count
from jaxsemiring.sampling.draws import seed_of
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.sentences import as_corpus
from jaxsemiring.strings.translation import over


@dataclasses.dataclass(frozen=True)
class Fit(Generic[Model]):
    """The result of `fit_em` or `fit_hmm`."""

    model: Model
    """The model after the last iteration."""
    log_likelihoods: Float[np.ndarray, " iterations+1"]
    """That of the whole corpus, at the start and after each iteration, as a NumPy array of float64."""


def fit_em(model: Model, corpus: Corpus, iterations: int = 100, tolerance: float = 1e-5) -> Fit[Model]:
    """Raise the likelihood of a corpus by expectation maximisation, from the model's own weights.

    This is Baum-Welch for a machine, and inside-outside for a grammar. Each iteration weights the choices of a state or
    a nonterminal by how often the corpus is expected to make them. It never lowers the likelihood, but may end in a
    local optimum. An iteration costs the gradient of the corpus's weight, in float64 and a chunk at a time.

    Args:
        model: An `Automaton` or a `Grammar`, over a probabilistic semiring. Its weights need not be normalised, and
            those that are zero stay so.
        corpus: The strings, which are read as by `log_prob`.
        iterations: The most to run.
        tolerance: It stops once an iteration changes the log-likelihood by at most this share of itself. With 0, it
            runs every iteration.

    Returns:
        The log-likelihoods, and a model with the same arcs or rules and the same semiring, in which the choices of each
            state or nonterminal sum to 1. One that the corpus never meets keeps the probabilities that it had. Over
            `Real`, one that is not zero is at least 1e-31 in float32, so that no string is lost to rounding.

    Raises:
        InfeasibleError: The model cannot produce a string of the corpus.
        DivergenceError: Its pathsum is infinite.
        ValueError: The corpus is empty, an argument is traced or out of range, or the machine has back-off arcs.

    >>> loop = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> fit = fit_em(loop, Corpus.from_strings([["a"] * 3]))
    >>> fit.model.weights.tolist(), fit.log_likelihoods.round(3).tolist()
    ([0.75], [-2.773, -2.249, -2.249])
    """
    iterations = _checked_iterations("fit_em", model, corpus, iterations, tolerance)
    return _fitted(model, corpus, iterations, tolerance, "EM")


def fit_hmm(
    key: PRNGKeyArray, corpus: Corpus, states: int, restarts: int = 1, *, iterations: int = 100, tolerance: float = 1e-5
) -> Fit[Automaton]:
    """Learn a hidden Markov model of a corpus: `fit_em` from random tables. An iteration costs O(states^2) a symbol.

    Args:
        key: A JAX random key.
        corpus: The strings. Its alphabet is the model's, and a symbol that never occurs gets probability zero.
        states: How many hidden states the model has.
        restarts: How many random models to start from. The first ones do not depend on how many follow.
        iterations: The most to run from each, as in `fit_em`.
        tolerance: As in `fit_em`.

    Returns:
        The fit that ended with the highest likelihood. Its model is over `Real()`, with the states and arcs that `hmm`
            makes. It has learned where strings end, too.

    Raises:
        ValueError: The corpus is empty, or an argument is traced or out of range.
        TooLargeError: The machine would be past the limit on arcs.

    >>> fit = fit_hmm(jax.random.key(0), Corpus.from_strings([["a", "b"], ["a", "b"] * 3]), states=2, restarts=3)
    >>> fit.model, round(float(fit.log_likelihoods[-1]), 2)  # After each b it stops with probability 1/2.
    (Automaton(5 states, 8 arcs, 2 symbols, Real()), -2.77)
    """
    iterations = _checked_iterations("fit_hmm", key, corpus, iterations, tolerance)
    states, restarts = static_count(states, "states", 1), static_count(restarts, "restarts", 1)
    require_hmm_size(states, len(corpus.alphabet))
    rng = np.random.default_rng(on_host(seed_of(key)))
    fits = (
        _fitted(_random_hmm(rng, corpus, states), corpus, iterations, tolerance, f"EM, start {done + 1} of {restarts}")
        for done in range(restarts)
    )
    return max(fits, key=lambda fit: fit.log_likelihoods[-1])


def _random_hmm(rng: np.random.Generator, corpus: Corpus, states: int) -> Automaton:
    """Its states differ from the corpus's unigram model by random factors. EM could never part two that were alike."""
    symbols, lengths = on_host((corpus.symbols, corpus.lengths))
    frequencies = np.bincount(symbols[symbols >= 0], minlength=len(corpus.alphabet))
    emission = np.maximum(frequencies, 1) * rng.exponential(size=(states, len(frequencies)))
    initial, transition = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    emission /= emission.sum(1, keepdims=True)
    return hmm(initial, transition, emission, corpus.alphabet, stop=1 / (1 + lengths.mean()))


def _checked_iterations(purpose: str, start: object, corpus: Corpus, iterations: int, tolerance: float) -> int:
    if not is_eager(start, checked_corpus(corpus, purpose), tolerance):
        raise ValueError(f"{purpose} looks at each likelihood to know when to stop, so it cannot run under jit or vmap")
    if not len(corpus):
        raise ValueError(f"{purpose} needs at least one string, but the corpus is empty")
    if not (isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < np.inf):
        raise ValueError(f"tolerance must be one finite number that is not negative, but is {tolerance!r:.60}")
    return static_count(iterations, "iterations", 0)


def _fitted(model: Model, corpus: Corpus, iterations: int, tolerance: float, description: str) -> Fit[Model]:
    if isinstance(model, Grammar):
        read = as_corpus(corpus, checked_grammar(model, "fit_em").alphabet, None)
    else:
        read = as_corpus(corpus, checked_machine(model, "fit_em").alphabet, None, model.known_labels)
    firsts, repeats = _distinct(read := over(read, model.alphabet))

    with eager_float64():
        choices = (grammar_choices if isinstance(model, Grammar) else machine_choices)(model, read[firsts])
        logs, history = choices.logs, []
        with progress_bar(description, (iterations + 1) * len(choices.parts)) as advance:
            while True:
                log_probs, counts = _expectation(choices, logs, repeats, advance)
                for string in firsts[log_probs == -np.inf][:1]:
                    raise _cannot_produce(model, corpus, string)
                history.append(log_probs @ repeats)
                if len(history) > iterations or _has_settled(history, tolerance):
                    return Fit(choices.model(logs), np.array(history))
                logs = _maximised(logs, counts, choices.chooser)


def _distinct(corpus: Corpus) -> tuple[Int[np.ndarray, " distinct"], Float[np.ndarray, " distinct"]]:
    """Where each distinct string first occurs, and how often it does."""
    symbols, lengths = on_host((corpus.symbols, corpus.lengths))
    spans = enumerate(zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True))
    met: dict[bytes, int] = {}
    first = [met.setdefault(symbols[end - length : end].tobytes(), index) for index, (end, length) in spans]
    firsts, repeats = np.unique(first, return_counts=True)
    return firsts, repeats.astype(float)


def _expectation(
    choices: Choices, logs: Logs, repeats: Float[np.ndarray, " strings"], advance: Callable[[int], None]
) -> tuple[Float[np.ndarray, " strings"], Float[np.ndarray, " choices"]]:
    """The log-probability of each string, and how often the corpus is expected to make each choice."""
    log_probs, counts, on_device = np.empty(len(repeats)), np.zeros(len(logs)), jax.device_put(logs)
    for weigh, strings in choices.parts:
        is_string = strings >= 0
        found, gradient = on_host(_with_gradient(weigh, on_device, np.where(is_string, repeats[strings], 0)))
        log_probs[strings[is_string]] = found[is_string]
        counts += gradient
        advance(1)
    if not (np.isfinite(counts).all() and np.all(log_probs < np.inf)):
        raise TooLargeError(
            "fit_em could not sum the model's cycles that read no symbol: they are too many, or weigh too nearly 1"
        )
    return log_probs, counts


@program(hot=True)
def _with_gradient(weigh: Partial, logs: Array, repeats: Float[Array, " places"]) -> tuple[Array, Array]:
    with derivatives(True):
        found, pull_back = jax.vjp(weigh, logs)
        (counts,) = pull_back(jnp.where(found == -jnp.inf, 0, repeats))
    return found, counts


def _maximised(logs: Logs, counts: Float[np.ndarray, " choices"], chooser: Int[np.ndarray, " choices"]) -> Logs:
    """Relative frequencies. Those of finite paths or derivations lose no mass to endless ones, so they need no push."""
    counts = np.where(logs == -np.inf, 0, np.maximum(counts, 0))  # A solver may leave a count just below zero.
    totals = np.bincount(chooser, counts)[chooser]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(totals > 0, np.log(counts / totals), logs)


def _has_settled(history: list[float], tolerance: float) -> bool:
    return tolerance > 0 and len(history) > 1 and abs(history[-1] - history[-2]) <= tolerance * abs(history[-1])


def _cannot_produce(model: Automaton | Grammar, corpus: Corpus, index: int) -> InfeasibleError:
    kind, string = "grammar" if isinstance(model, Grammar) else "machine", corpus[int(index)]
    text = " ".join(string)
    shown = text if len(text) <= 80 else f"{text[:80]} ..."
    lacking = [f"its alphabet lacks {symbol!r:.40}" for symbol in string if symbol not in model.alphabet.ids]
    return InfeasibleError(
        f"the {kind} cannot produce string {index} of the corpus, counting from 0, which is {shown!r}: "
        f"{lacking[0] if lacking else 'its weight is zero'}; leave it out, or start from a {kind} that can"
    )
