"""The time and memory of `kl` on 10,000 test strings. Run one case at a time, so that the peak memory is its own.

python experiments/evaluation_cost.py study | lstm | transformer | wide-unigram | wide-function
"""

import resource
import sys
import time

import jax
import numpy as np

import jaxsemiring as js

TOTALS = (0, 100, 1000, 2000, 4000)


def study(num_machines=20):
    machines = js.stack([js.random_pdfa(jax.random.key(i), 50, 10, accept_prob=0.2) for i in range(num_machines)])
    a, ratios, seconds, symbols = js.Symbol("a"), [], [], []
    for index, machine in enumerate(machines):
        keys = jax.random.split(jax.random.key(1000 + index), len(TOTALS) + 1)
        test = js.sample(keys[-1], machine, 10_000)
        symbols.append(np.asarray(test.lengths).sum())
        for key, total in zip(keys, TOTALS, strict=False):
            train = jax.block_until_ready(js.sample(key, machine, 500, js.Total(a, total)))
            start = time.process_time()
            ratios.append(float(js.kl(machine, test, js.fit_counts(machine, train)).log_ratio(a)))
            seconds.append(time.process_time() - start)
    ratios = np.reshape(ratios, (num_machines, -1))
    print(f"log_ratio at {TOTALS}: {ratios.mean(0).round(3)} +- {(ratios.std(0) / num_machines**0.5).round(3)}")
    print(
        f"{np.mean(symbols):,.0f} test symbols; CPU seconds: {seconds[0]:.1f} first, {np.mean(seconds[1:]):.4f} later"
    )


def memory(case, key):
    if case.startswith("wide"):
        machine = js.random_pdfa(key, 50, 3000, accept_prob=1.0)
        machine = machine.replace(final=np.full(50, 1 / 51, np.float32), weights=machine.weights * 50 / 51)
    else:
        machine = js.random_pdfa(jax.random.key(2), 50, 10, accept_prob=0.2)
    long = js.sample(key, machine, 1, js.Total(js.AnySymbol(), 1000))
    test = js.Corpus.from_strings([*js.sample(key, machine, 9999), *long], machine.alphabet)

    def flat(chunk, width):
        return np.full((len(chunk), width + 1, 3001), -np.log(3001), np.float32)

    if case.startswith("wide"):
        model = {"wide-unigram": js.fit_unigram(test), "wide-function": flat}[case]
    else:
        from jaxsemiring import neural

        config = {"lstm": neural.LSTMConfig, "transformer": neural.TransformerConfig}[case]()
        model = neural.train(key, config, js.sample(key, machine, 32), epochs=1)
    start = time.process_time()
    result = js.kl(machine, test, model)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{result} on {np.asarray(test.lengths).sum():,} symbols: {seconds:.0f} CPU seconds, peak {peak:.2f} GiB")


if __name__ == "__main__":
    study() if sys.argv[1] == "study" else memory(sys.argv[1], jax.random.key(0))
