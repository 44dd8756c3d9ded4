"""Left-to-right against latent models, on a P-tilde whose strings are long.

python experiments/bidirectional/expressiveness.py
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from figures import BLUE, ORANGE, figure, record, recorded

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring import neural

MACHINE = js.named("p-tilde", p=(0.49, 0.25, 0.40, 0.48))
SIZES, SEEDS, TEST_STRINGS = (200, 2_000, 20_000), 3, 20_000
LSTM = neural.LSTMConfig(num_layers=1, hidden_size=16, dropout=0.0)
STEPS, BATCH = 1_500, 40
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))
STYLES = {
    "Left to right, table of 2 letters": (ORANGE, ":", "o"),
    "Left to right, table of 8 letters": (ORANGE, "--", "o"),
    "Left to right, LSTM": (ORANGE, "-", "s"),
    "Latent, table of 2 letters": (BLUE, ":", "o"),
    "Latent, LSTM": (BLUE, "-", "s"),
}


def models(key: jax.Array, corpus: js.Corpus, validation: js.Corpus) -> Iterator[Any]:
    """In the order of `STYLES`. An encoder of one state tells nothing, so its model reads from left to right."""
    training = {"validation": validation, "optimizer": OPTIMIZER, "batch_size": BATCH, "progress": False}
    training["epochs"] = STEPS * BATCH // len(corpus)
    yield bi.fit_latent(key, corpus, 1)
    yield bi.fit_latent(key, corpus, 1, context=7)
    yield neural.train(key, LSTM, corpus, **training)
    yield (latent := bi.fit_latent(key, corpus, 3))
    yield bi.fit_latent(key, corpus, encoder=latent.encoder, generator=LSTM, **training)


def divergence(name: str, model: Any, test: js.Corpus) -> dict[str, float]:
    if name != "Latent, LSTM":
        result = js.kl(MACHINE, test, model)
        return {"kl": float(result.total), "stderr": float(result.stderr)}
    # This one scores only whole strings, so it gets the noisier estimate of the same number.
    gaps = np.asarray(js.log_prob(MACHINE, test), float) - np.asarray(model.log_prob(test))
    return {"kl": gaps.mean(), "stderr": gaps.std() / len(gaps) ** 0.5}


def measure() -> Iterator[dict[str, Any]]:
    test = js.sample(jax.random.key(100), MACHINE, TEST_STRINGS)
    for seed in range(SEEDS):
        for size in SIZES:
            keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), size), 3)
            corpus, validation = js.sample(keys[0], MACHINE, size), js.sample(keys[1], MACHINE, size // 10)
            for name, model in zip(STYLES, models(keys[2], corpus, validation), strict=True):
                print(row := {"model": name, "strings": size, "seed": seed} | divergence(name, model, test), flush=True)
                yield row


def draw() -> None:
    rows = recorded("expressiveness")
    with figure("expressiveness") as axes:
        for name, (colour, line, marker) in STYLES.items():
            kl = np.reshape([float(row["kl"]) for row in rows if row["model"] == name], (SEEDS, -1))
            axes.plot(SIZES, kl.mean(0), color=colour, linestyle=line, marker=marker, label=name)
            axes.fill_between(SIZES, kl.min(0), kl.max(0), color=colour, alpha=0.12, linewidth=0)
        axes.set(xlabel="Training strings", ylabel="KL divergence, nats per string", xscale="log", yscale="log")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3)


if __name__ == "__main__":
    record("expressiveness", list(measure()))
    draw()
