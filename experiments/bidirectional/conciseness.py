"""States against n for `p-family`: one machine that reads from the left, and an encoder with a generator.

python experiments/bidirectional/conciseness.py
"""

from figures import BLUE, GREEN, ORANGE, figure, record, recorded

import jaxsemiring as js
from jaxsemiring import bidirectional as bi


def measure(n: int) -> dict[str, int]:
    machine = js.named("p-family", n=n)
    latent, sequential = bi.decompose(machine, bi.family_encoder(n)), js.minimize(machine, max_states=100_000)
    parts = {"sequential": sequential, "generator": latent.generator, "encoder": latent.encoder}
    return {"n": n} | {name: part.num_states for name, part in parts.items()}


def draw() -> None:
    rows = recorded("conciseness")
    labels = {"sequential": "Minimal sequential machine", "generator": "Generator", "encoder": "Encoder"}
    with figure("conciseness") as axes:
        ns = [int(row["n"]) for row in rows]
        for (name, label), colour, marker in zip(labels.items(), (ORANGE, BLUE, GREEN), "os^", strict=True):
            states = [int(row[name]) for row in rows]
            axes.plot(ns, states, marker=marker, color=colour, label=label)
            axes.annotate(f"{states[-1]:,}", (ns[-1], states[-1]), (7, -3), textcoords="offset points", color=colour)
        axes.set(xlabel="n", ylabel="States", yscale="log", xticks=ns, xlim=(0.5, 13.2))
        axes.legend(frameon=False)


if __name__ == "__main__":
    record("conciseness", [measure(n) for n in range(1, 13)])
    draw()
