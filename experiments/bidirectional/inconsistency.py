"""How inconsistent a trained masked Transformer is, as its data grows.

python experiments/bidirectional/inconsistency.py
"""

from typing import Any

import jax
import numpy as np
import optax
from figures import BLUE, GREEN, ORANGE, figure, record, recorded

import jaxsemiring as js
from jaxsemiring import bidirectional as bi

MACHINE = js.named("p-tilde")
SIZES, SEEDS, LENGTH = (100, 1_000, 10_000, 100_000), 3, 5
STEPS, BATCH = 1_000, 100
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(3e-3, STEPS))


def measure(size: int, seed: int, test: js.Corpus) -> dict[str, Any]:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), size), 2)
    training = {"epochs": STEPS * BATCH // size, "optimizer": OPTIMIZER, "batch_size": BATCH, "progress": False}
    corpus = js.sample(keys[0], MACHINE, size)
    model = bi.train_masked(keys[1], corpus, mask_rate=0.25, **training)
    check = bi.check_consistency(bi.confix_factorisation(model), MACHINE.alphabet, LENGTH)
    kl = bi.mask_kl(jax.random.key(101), MACHINE, test, model, mask_rate=0.25)
    row = {"strings": size, "seed": seed, "worst": check.log_ratio, "mean": check.mean_log_ratio, "kl": kl.total}
    print(row, flush=True)
    return row


def draw() -> None:
    rows = recorded("inconsistency")
    with figure("inconsistency", panels=2) as (squares, divergence):
        lines = [(squares, "worst", ORANGE, "o"), (squares, "mean", BLUE, "s"), (divergence, "kl", GREEN, "^")]
        for axes, name, colour, marker in lines:
            values = np.reshape([float(row[name]) for row in rows], (SEEDS, -1))
            axes.plot(SIZES, values.mean(0), color=colour, marker=marker, label=f"{name.capitalize()} of all squares")
            axes.fill_between(SIZES, values.min(0), values.max(0), color=colour, alpha=0.12, linewidth=0)
            axes.set(xlabel="Training strings", xscale="log", yscale="log")
        squares.set(ylabel=f"Log-ratio at length {LENGTH}, nats")
        squares.legend(frameon=False)
        divergence.set(ylabel="KL, nats per masked symbol")


if __name__ == "__main__":
    print("the machine:", bi.check_consistency(bi.confix_factorisation(MACHINE), MACHINE.alphabet, LENGTH).log_ratio)
    test = js.sample(jax.random.key(100), MACHINE, 10_000)
    record("inconsistency", [measure(size, seed, test) for seed in range(SEEDS) for size in SIZES])
    draw()
