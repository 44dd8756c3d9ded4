"""Left-to-right against latent models, on a P-tilde whose strings are long.

python experiments/bidirectional/expressiveness.py
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from figures import BLUE, ORANGE, figure, record, recorded

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring import neural

MACHINE = js.named("p-tilde", p=(0.49, 0.25, 0.40, 0.48))
SIZES, SEEDS, TEST_STRINGS = (200, 2_000, 20_000), 3, 20_000
LSTM = neural.LSTMConfig(num_layers=1, hidden_size=16, dropout=0.0)
STYLES = {
    "Left to right, table of 2 letters": (ORANGE, ":", "o"),
    "Left to right, table of 8 letters": (ORANGE, "--", "o"),
    "Left to right, LSTM": (ORANGE, "-", "s"),
    "Latent, table of 2 letters": (BLUE, ":", "o"),
    "Latent, LSTM": (BLUE, "-", "s"),
}


def models(key: jax.Array, corpus: js.Corpus, validation: js.Corpus) -> Iterator[bi.LatentModel]:
    """In the order of `STYLES`. An encoder of one state tells nothing, so its model reads from left to right."""
    epochs = max(60_000 // len(corpus), 5)
    training = {"generator": LSTM, "validation": validation, "epochs": epochs, "learning_rate": 3e-3, "progress": False}
    yield (forward := bi.fit_latent(key, corpus, 1))
    yield bi.fit_latent(key, corpus, encoder=forward.encoder, context=7)
    yield bi.fit_latent(key, corpus, encoder=forward.encoder, **training)
    yield (latent := bi.fit_latent(key, corpus, 3))
    yield bi.fit_latent(key, corpus, encoder=latent.encoder, **training)


def measure() -> Iterator[dict[str, Any]]:
    test = js.sample(jax.random.key(100), MACHINE, TEST_STRINGS)
    exact = np.asarray(js.log_prob(MACHINE, test), float)
    for seed in range(SEEDS):
        for size in SIZES:
            keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), size), 3)
            corpus, validation = js.sample(keys[0], MACHINE, size), js.sample(keys[1], MACHINE, size // 10)
            for name, model in zip(STYLES, models(keys[2], corpus, validation), strict=True):
                gaps = exact - np.asarray(model.log_prob(test))
                row = {"model": name, "strings": size, "seed": seed}
                print(row := row | {"kl": gaps.mean(), "stderr": gaps.std() / len(gaps) ** 0.5}, flush=True)
                yield row


def draw() -> None:
    rows = recorded("expressiveness")
    with figure("expressiveness") as axes:
        for name, (colour, line, marker) in STYLES.items():
            kl = np.reshape([float(row["kl"]) for row in rows if row["model"] == name], (SEEDS, -1))
            axes.plot(SIZES, kl.mean(0), color=colour, linestyle=line, marker=marker, label=name)
            axes.fill_between(SIZES, kl.min(0), kl.max(0), color=colour, alpha=0.12, linewidth=0)
        axes.set(xlabel="Training strings", ylabel="KL divergence, nats a string", xscale="log", yscale="log")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3)


if __name__ == "__main__":
    record("expressiveness", list(measure()))
    draw()
