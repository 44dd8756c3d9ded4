"""Exact counts at real sizes: a trigram model of whole novels, and a hundred million tokens."""

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Absent, Job, Pair, Row, race, timed, working_bytes
from experiments.benchmarks.processes import CHECKOUT, python

SENTENCES, LEVELS, TOKENS, SHARDS = 10_000, 12, 100_000_000, 20
FRESH = """
import json, re, tempfile, time
import jax, numpy as np, jaxsemiring as js
key, model = jax.random.key(0), {model}
start = time.perf_counter()
{job}
seconds = time.perf_counter() - start
print(json.dumps([seconds, 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])]))
"""
IN_SHARDS = """
draw, tokens, count = js.sampler(model, {strings}, {given}), 0, 0
with tempfile.TemporaryDirectory() as folder:
    for index in range({shards}):
        js.save(f"{{folder}}/{{index}}.bin", draw(key, shard=(index, {shards})))
        ids = np.fromfile(f"{{folder}}/{{index}}.bin", "<u2")
        tokens += np.count_nonzero(ids < len(model.alphabet))
        count += np.count_nonzero(ids == model.alphabet.index({word!r}))
assert {check}, (tokens, count)
"""


def _text() -> Path:
    path = Path(os.environ.get("JAXSEMIRING_TEST_DATA", ""), "text", "austen.txt.gz")
    if not path.exists():
        raise Absent(f"JAXSEMIRING_TEST_DATA names no folder with text/{path.name}")
    return path.resolve()


def _trigram_source() -> str:
    return f"js.fit_ngram(js.load_corpus({str(_text())!r}), 3)"


def _fresh(model: str, job: str) -> tuple[float, int]:
    """The seconds of a job in a new process with an empty cache, and the most memory that the process held."""
    return tuple(json.loads(python(CHECKOUT, "-c", FRESH.format(model=model, job=job)).output))


def scipy_table(model: js.Automaton, word: str) -> np.ndarray:
    """The log-weight of the sentences with each count, by BiCGSTAB from the last level. It proves and draws nothing."""
    source, target, label = (np.asarray(part) for part in (model.source, model.target, model.label))
    weights, initial, final = (np.exp(np.asarray(logs, float)) for logs in model.to(js.Log()).params)
    states, reads = model.num_states, label >= 0
    backoff = sparse.csr_array((weights[~reads], (source[~reads], target[~reads])), (states, states))
    for _ in range(2):
        final = np.where(model.stops, final, backoff @ final)

    # An arc overrides the one for its word in the state below. So that one's share is taken off again.
    arcs, below = np.flatnonzero(reads), np.full(states, -1)
    below[source[~reads]] = np.flatnonzero(~reads)
    keys = source[arcs].astype(np.int64) * len(model.alphabet) + label[arcs]
    upper, order = arcs[below[source[arcs]] >= 0], np.argsort(keys)
    down = below[source[upper]]
    lower = arcs[order[keys[order].searchsorted(target[down].astype(np.int64) * len(model.alphabet) + label[upper])]]
    owner, taken = np.append(arcs, upper), np.append(arcs, lower)
    values = np.append(weights[arcs], -weights[down] * weights[lower])

    def product(chosen: np.ndarray) -> LinearOperator:
        matrix = sparse.csr_array((values[chosen], (source[owner[chosen]], target[taken[chosen]])), (states, states))

        def times(x: np.ndarray) -> np.ndarray:
            return (own := matrix @ x) + backoff @ (own + backoff @ own)

        return LinearOperator((states, states), times, dtype=float)

    is_word = label[owner] == model.alphabet.index(word)
    idle, counted = product(~is_word), product(is_word)
    system = LinearOperator((states, states), lambda x: x - idle @ x, dtype=float)
    owed, sums, log_scale, logs = final, None, 0.0, []
    for _ in range(LEVELS):
        log_scale += np.log(top := owed.max())
        sums, _ = bicgstab(system, owed / top, sums, rtol=1e-11)
        logs.append(log_scale + np.log(initial @ sums))
        owed = counted @ sums
    return np.array(logs)


def _counted(text: js.Corpus, word: str, total: int) -> Job:
    """The job from `sampler` to the corpus, once it has been run and checked. Each run has a model of its own."""
    models = [js.fit_ngram(text, 3) for _ in range(6)]

    def job() -> js.Corpus:
        return js.sampler(models.pop(), SENTENCES, js.Total(js.Symbol(word), total))(KEY)

    assert sum(sentence.count(word) for sentence in job()) == total
    return job


def _book(word: str, total: int) -> Iterator[Row]:
    text, given = js.load_corpus(_text()), js.Total(js.Symbol(word), total)
    model, peer = js.fit_ngram(text, 3), "SciPy's table"
    baseline = functools.partial(scipy_table, model, word)
    np.testing.assert_allclose(js.count_log_probs(model, js.Symbol(word), LEVELS - 1), baseline(), atol=1e-4)

    job = f"10,000 sentences with {total:,} of `{word}`"
    seconds, peak = _fresh(
        _trigram_source(), f"js.sample(key, model, {SENTENCES}, js.Total(js.Symbol({word!r}), {total}))"
    )
    yield Row(f"{job}: the first call", peer, [Pair(seconds, timed(baseline)[1])], within=10)
    yield Row("The most memory that its process held", "2 GB", [Pair(peak, 2e9)], within=1, unit="B")
    yield Row("Compiled, from `sampler` to the corpus", peer, [race(_counted(text, word, total), baseline)], within=4)
    for name, conditions in (("with the count", given), ("free", None)):
        draw, keys = js.sampler(model, SENTENCES, conditions), iter(list(jax.random.split(KEY, 100)))
        draw(KEY)
        yield Row(f"A further key, {name}", peer, [race(lambda: draw(next(keys)), baseline)], within=0.1)  # noqa: B023


def rare_word() -> Iterator[Row]:
    return _book("darcy", 50)


def common_word() -> Iterator[Row]:
    return _book("the", 5000)


def more_ngrams() -> Iterator[Row]:
    text = js.load_corpus(_text())
    part = js.Corpus.from_strings(text[::17])  # This has a tenth of the n-grams.
    assert 9 < len(js.fit_ngram(text, 3).source) / len(js.fit_ngram(part, 3).source) < 11
    (small, less), (large, more) = (
        (job, working_bytes(job)) for job in (_counted(each, "darcy", 50) for each in (part, text))
    )
    yield Row("`darcy` again, from `sampler` to the corpus", "A tenth of the n-grams", [race(large, small)], within=12)
    yield Row("Its working memory", "A tenth of the n-grams", [Pair(more, less)], within=12, unit="B")


def _in_shards(job: str, model: str, strings: int, word: str, given: str, check: str) -> Iterator[Row]:
    options = {"strings": strings, "shards": SHARDS, "word": word}
    seconds, peak = _fresh(model, IN_SHARDS.format(given=given, check=check, **options))
    free, _ = _fresh(model, IN_SHARDS.format(given=None, check=f"abs(tokens / {TOKENS} - 1) < 0.02", **options))
    yield Row(job, f"Twice a free draw of {free:.1f} s, plus 20 s", [Pair(seconds, 2 * free + 20)], within=1)
    yield Row("The most memory that its process held", "1.5 GB", [Pair(peak, 1.5e9)], within=1, unit="B")


def token_budget() -> Iterator[Row]:
    strings = round(TOKENS / float(js.expected_length(js.random_pdfa(KEY))))
    given = f"js.Total(js.Symbol('a'), 1000) & js.Total(js.AnySymbol(), {TOKENS})"
    job = "Exactly 100 million tokens with 1,000 of `a`, in 20 shards, to `.bin`"
    return _in_shards(
        job, "js.random_pdfa(jax.random.key(0))", strings, "a", given, f"(tokens, count) == ({TOKENS}, 1000)"
    )


def long_book() -> Iterator[Row]:
    strings = round(TOKENS / float(js.expected_length(js.fit_ngram(js.load_corpus(_text()), 3))))
    job = "About as many from the trigram model, with 1,000 of `darcy`"
    return _in_shards(job, _trigram_source(), strings, "darcy", "js.Total(js.Symbol('darcy'), 1000)", "count == 1000")
