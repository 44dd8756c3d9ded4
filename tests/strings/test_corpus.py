import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import Corpus, Status
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.translation import readable

STRINGS = [["b", "a b"], [], ["é"], []]


def test_strings_come_back_as_they_went_in():
    corpus = js.Corpus.from_strings(STRINGS)
    assert corpus.strings() == list(corpus) == [corpus[i] for i in range(4)] == STRINGS
    assert (corpus[-2], len(corpus), corpus.alphabet, corpus.arcs) == (["é"], 4, ("a b", "b", "é"), None)
    assert js.Corpus.from_strings([]).strings() == []
    assert js.Corpus.from_strings([[], []]).padded().shape == (2, 0)


def test_padding_never_cuts_a_string():
    corpus = js.Corpus.from_strings(STRINGS)
    assert jax.jit(lambda c: c.padded(3))(corpus).tolist() == [[1, 0, -1], [-1] * 3, [2, -1, -1], [-1] * 3]
    assert jax.jit(lambda c: c.padded(1))(corpus).tolist() == [[-2], [-1], [2], [-1]]
    with pytest.raises(ValueError, match="would cut"):
        corpus.padded(1)
    with pytest.raises(ValueError, match="needs width="):
        jax.jit(js.Corpus.padded)(corpus)


@pytest.mark.parametrize(
    "index",
    [slice(2), slice(None, None, -2), slice(9, 20), [], [3, 0, -2, 0], np.uint8([2]), [True, False, True, False]],
    ids=str,
)
def test_chosen_strings_keep_their_arcs(index):
    plain, paths = js.Corpus.from_strings(STRINGS), [[5, 6, 7], [8], [9], []]
    symbols, arcs = np.append(plain.symbols, [-1, -1]), np.int32([5, 6, 7, 8, 9, -1])
    corpus = js.Corpus(symbols, plain.lengths, plain.alphabet, plain.status, arcs, np.int32([3, 1, 1, 0]))
    chosen, places = corpus[index], np.arange(4)[index]
    assert (chosen.strings(), chosen.alphabet) == ([STRINGS[place] for place in places], corpus.alphabet)
    assert chosen.arcs.tolist() == [arc for place in places for arc in paths[place]]
    assert chosen.path_lengths.tolist() == [len(paths[place]) for place in places]
    assert (plain[index].strings(), plain[index].arcs) == (chosen.strings(), None)


def test_a_bad_index_is_refused():
    corpus = js.Corpus.from_strings(STRINGS)
    assert corpus[jnp.int32(2)] == corpus[jnp.array([2])][0] == ["é"]
    for index in (4, -5, [0, 4], [True]):
        with pytest.raises(IndexError):
            corpus[index]
    for index in (1.0, [0.5], "a", [[0]], (0, 1), None):
        with pytest.raises(TypeError, match="a corpus takes"):
            corpus[index]
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda c: c[:2])(corpus)


def test_a_batch_is_indexed_and_names_its_failure():
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), js.Corpus.from_strings(STRINGS))
    assert (len(batch), batch[1].strings(), batch.padded().shape) == (2, STRINGS, (2, 4, 2))
    assert [len(batch[:1]), len(batch[[1, 1, 0]]), batch[1:][0].strings()] == [1, 3, STRINGS]
    with pytest.raises(IndexError):
        batch[2]
    with pytest.raises(ValueError, match="batch of 2"):
        batch.strings()
    failed = js.Corpus(batch.symbols, batch.lengths, batch.alphabet, jnp.array([0, js.Status.DIVERGENT]))
    with pytest.raises(js.DivergenceError, match="corpus 1"):
        failed.check()


@pytest.mark.parametrize(
    ("strings", "alphabet", "cause"),
    [
        ([["c"]], "ab", "unknown symbol 'c'"),
        (["ab"], None, "list of symbols"),
        ([[1]], None, "strings"),
        ([], "aa", "once"),
    ],
)
def test_bad_strings_are_refused(strings, alphabet, cause):
    with pytest.raises(ValueError, match=cause):
        js.Corpus.from_strings(strings, alphabet)


def test_an_alphabet_is_an_interned_tuple():
    alphabet = Alphabet(["a", "b"])
    assert alphabet is Alphabet("ab") is pickle.loads(pickle.dumps(alphabet))
    assert (alphabet, hash(alphabet)) == (("a", "b"), hash(("a", "b")))


def test_a_traced_string_that_is_too_long_and_has_an_unknown_symbol_overflows():
    status = jax.jit(lambda corpus: readable(corpus, Alphabet("a"), 2).status)
    assert status(Corpus.from_strings([list("aab")])) == Status.OVERFLOW
    assert status(Corpus.from_strings([list("ab")])) == Status.INFEASIBLE
