"""Loading a large n-gram model: beside a tenth of it, and beside KenLM."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import Job, Pair, Row, race, working_bytes

ORDER = 4


def write_model(path: Path, size: int) -> None:
    """So many n-grams of a text whose words follow Zipf's law. The weights are random, and one word in 40 is new."""
    rng, num_words = np.random.default_rng(0), size // 40
    frequencies = 1 / np.arange(1, num_words + 1)
    text = rng.choice(num_words, size, p=frequencies / frequencies.sum())
    names = np.array([f"w{word:x}" for word in rng.permutation(num_words)], object)

    def firsts(order: int) -> np.ndarray:
        """The places where an n-gram occurs for the first time."""
        keys = np.ravel_multi_index(np.lib.stride_tricks.sliding_window_view(text, order).T, (num_words,) * order)
        return np.sort(np.unique(keys, return_index=True)[1])

    # The text is cut where it has had enough n-grams.
    places = {order: firsts(order) for order in range(2, ORDER + 1)}
    end = np.sort(np.concatenate([first + order for order, first in places.items()]))[size - num_words - 4]
    phrases = [["<unk>", "<s>", "</s>", *names]]
    for order, first in places.items():
        words = text[first[first + order <= end, None] + np.arange(order)]
        phrases.append(list(map(" ".join, names[words].tolist())))
    with path.open("w") as file:
        file.write("\\data\\\n" + "".join(f"ngram {n}={len(grams)}\n" for n, grams in enumerate(phrases, 1)))
        for order, grams in enumerate(phrases, 1):
            line = "{1:.7f}\t{0}\n" if order == ORDER else "{1:.7f}\t{0}\t{2:.7f}\n"
            file.write(f"\n\\{order}-grams:\n")
            file.writelines(map(line.format, grams, *(-rng.random((2, len(grams)))).tolist()))
        file.write("\n\\end\\\n")


def arpa_loading() -> Iterator[Row]:
    def checked(size: int) -> Job:
        write_model(path := Path(folder, f"{size}.arpa"), size)
        reading = int(np.count_nonzero(np.asarray(js.load(path).label) >= 0))
        assert size - 2 <= reading <= size  # Every n-gram is an arc, but for the two markers.
        return functools.partial(js.load, path)

    with tempfile.TemporaryDirectory() as folder:
        (small, less), (large, more) = ((job, working_bytes(job)) for job in map(checked, (200_000, 2_000_000)))
        yield Row("Loading an ARPA file of 2,000,000 n-grams", "A tenth of it", [race(large, small)], within=12)
        yield Row("Its working memory", "A tenth of it", [Pair(more, less)], within=12, unit="B")

        import kenlm

        quiet = kenlm.Config()
        quiet.show_progress, quiet.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        theirs = functools.partial(kenlm.Model, str(Path(folder, "2000000.arpa")), quiet)
        yield Row("Loading that file", "KenLM", [race(large, theirs)])
