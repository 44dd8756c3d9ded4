"""N-gram models, and common logarithms of their sentences' weights that share no code with the library."""

import itertools
import math

import numpy as np

import jaxsemiring as js

BASE = """\\data\\
ngram 1=5
ngram 2=2

\\1-grams:
-99    <s>    -0.2
-0.6   </s>
-1.2   <unk>
-0.4   x      -0.3
-0.5   y

\\2-grams:
-0.1   <s> x
-0.25  x y

\\end\\
"""
SENTENCES = [list(words) for length in range(6) for words in itertools.product("abc", repeat=length)]


def random_model(seed, order):
    """From each n-gram to its two weights. Most prefixes and suffixes are missing, and so are some back-off weights."""
    rng = np.random.default_rng(seed)
    grams = [(word,) for word in ("<s>", "a", "b", "c", "</s>")]
    for length in range(2, order + 1):
        possible = list(itertools.product(["<s>", *"abc"], *["abc"] * (length - 2), [*"abc", "</s>"]))
        grams += [possible[index] for index in rng.permutation(len(possible))[: 3 * length]]
    backs_off = (len(gram) < order and gram[-1] != "</s>" and rng.random() < 0.7 for gram in grams)
    return {
        gram: (rng.uniform(-3, -1), flag * rng.uniform(-1, 0.2)) for gram, flag in zip(grams, backs_off, strict=True)
    }


def as_arpa(model):
    orders = [list(grams) for _, grams in itertools.groupby(model, len)]
    lines = ["\\data\\", *(f"ngram {len(grams[0])}={len(grams)}" for grams in orders)]
    for grams in orders:
        lines += [f"\\{len(grams[0])}-grams:", *(f"{model[g][0]} {' '.join(g)} {model[g][1] or ''}" for g in grams)]
    return "\n".join([*lines, "\\end\\"])


def by_definition(model, sentences):
    def last_word(words):
        return model[words][0] if words in model else model.get(words[:-1], (0, 0))[1] + last_word(words[1:])

    marked = [("<s>", *sentence, "</s>") for sentence in sentences]
    return [sum(last_word(words[:end]) for end in range(2, len(words) + 1)) for words in marked]


def followed(machine, sentences):
    """Under a machine over `Log` that is deterministic but for its back-off arcs."""
    names = {**dict(enumerate(machine.alphabet)), int(js.BACKOFF): js.BACKOFF}
    columns = (column.tolist() for column in (machine.source, machine.label, machine.target, machine.weights))
    moves = {(source, names[label]): (target, weight) for source, label, target, weight in zip(*columns, strict=True)}
    final, start = np.asarray(machine.final, float), int(np.argmax(machine.initial))
    stops = np.flatnonzero(machine.stops if machine.has_backoff else final > -np.inf)
    moves |= {(state, None): (None, final[state]) for state in stops.tolist()}

    def weigh(sentence):
        state, total = start, float(np.asarray(machine.initial)[start])
        for word in (*sentence, None):
            while (state, word) not in moves and (state, js.BACKOFF) in moves:
                state, weight = moves[state, js.BACKOFF]
                total += weight
            state, weight = moves.get((state, word), (None, -np.inf))
            total += weight
        return total / math.log(10)

    return list(map(weigh, sentences))
