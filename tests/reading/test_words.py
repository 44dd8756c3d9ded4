"""Words under a tiny subword model, which needs neither PyTorch nor a download."""

import functools
import re

import jax
import numpy as np
import pytest
import scipy

import jaxsemiring as js
from jaxsemiring.reading.outside import OutsideModel
from jaxsemiring.reading.spelling import spelling_of
from jaxsemiring.reading.words import WordReader

PIECES = ["<s>", "</s>", "?", "a", "b", "ab", ",", " ", " a", " b", " ab"]
WORDS = ["a", "ab", "aba", "abab", "bb", "bba", ",", "a,"]  # Prefixes of others, and one whose space is a token.
STRINGS = [["ab", "a", ",", "bba"], [], ["ab", "a,"], ["abab"], ["ab", "a,"], ["a", "a", "a"], ["bb", "aba"]]
BOS, EOS = 0, 1


class Tokenizer:
    """It takes the longest piece that fits. Like SentencePiece, it may add a space and `<s>` before a text."""

    bos_token_id, eos_token_id = BOS, EOS

    def __init__(self, like_sentencepiece=False, pieces=PIECES):
        self.space, self.pieces = " " * like_sentencepiece, pieces

    def __call__(self, texts, add_special_tokens=True, verbose=True):
        pattern = "|".join([*map(re.escape, sorted(self.pieces, key=len, reverse=True)), "."])
        opening = [BOS] * bool(add_special_tokens and self.space)
        split = (re.findall(pattern, text and self.space + text) for text in texts)
        return {"input_ids": [opening + [self.get_vocab().get(piece, 2) for piece in text] for text in split]}

    def batch_decode(self, sequences, clean_up_tokenization_spaces):
        return ["".join(self.pieces[token] for token in ids).removeprefix(self.space) for ids in sequences]

    def get_vocab(self):
        return {piece: token for token, piece in enumerate(self.pieces)}


def random_logits(ids):
    """They depend on the whole prefix. The last is for a token that the tokenizer lacks."""
    return 2 * np.random.default_rng([len(ids), *ids]).normal(size=len(PIECES) + 1)


class Network:
    """Its cache is the tokens themselves."""

    def __init__(self, logits=random_logits, rows=5, window=20):
        self.logits, self.rows, self.window, self.batches = logits, rows, window, []

    def height(self, length, new=1):
        return self.rows

    def read(self, tokens, after):
        ids = tokens if after.cache is None else np.hstack([after.cache[after.rows], tokens])
        assert ids.shape[1] == after.length + tokens.shape[1] <= self.window
        self.batches.append(list(map(tuple, ids.tolist())))
        new = range(after.length + 1, ids.shape[1] + 1)
        return np.array([[self.logits(row[:length]) for length in new] for row in self.batches[-1]]), ids


def model_of(network=None, tokenizer=None, words=WORDS):
    return OutsideModel(WordReader(network or Network(), spelling_of(tokenizer or Tokenizer(), words)))


def text_probs(tokenizer, string):
    """The probability that the text is these words, and that it begins with them."""
    ids = [BOS, *tokenizer([" ".join(string)], add_special_tokens=False)["input_ids"][0]]
    rows = [scipy.special.softmax(random_logits(ids[:length])) for length in range(1, len(ids) + 1)]
    prefix = np.prod([row[token] for row, token in zip(rows, ids[1:], strict=False)])
    over = [EOS, *(token for token, piece in enumerate(PIECES) if piece.startswith(" "))]
    return prefix * rows[-1][EOS], prefix * rows[-1][over].sum() if string else 1


@pytest.mark.parametrize("like_sentencepiece", [False, True])
@pytest.mark.parametrize("rows", [1, 5, 1000])
def test_each_word_has_its_share_of_the_texts_that_begin_with_the_context(like_sentencepiece, rows):
    tokenizer = Tokenizer(like_sentencepiece)
    model, probs = model_of(Network(rows=rows), tokenizer), functools.partial(text_probs, tokenizer)
    found = np.asarray(js.next_log_probs(model, js.Corpus.from_strings(STRINGS)))
    assert model.alphabet == (*WORDS, "<other words>")
    for string, table in zip(STRINGS, found, strict=True):
        for length in range(len(string) + 1):
            whole, begun = probs(string[:length])
            words = [probs([*string[:length], word])[1] for word in WORDS]
            right = np.array([*words, begun - sum(words) - whole, whole]) / begun
            np.testing.assert_allclose(np.exp(table[length]), right, rtol=1e-5)
        assert not table[len(string) + 1 :].any()
    np.testing.assert_allclose(js.log_prob(model, STRINGS), np.log([probs(each)[0] for each in STRINGS]), rtol=1e-6)


def test_no_prefix_is_read_twice_for_the_words_and_no_batch_is_too_high():
    network = Network()
    model_of(network).next_log_probs(js.Corpus.from_strings([["bb"], ["bb"], []]))
    read = [ids for batch in network.batches for ids in batch]
    later = {ids[3:] for ids in read if len(ids) > 3 and ids[3] >= PIECES.index(" ")}
    assert len(later) == 10  # " a", " a|,", " ab", " ab|a", " ab|ab", " b", " b|b", " b|b|a", " ", " |,"
    assert len(read) == 3 + 9 + 10  # The text, and the tries of the first word and of the second.
    assert max(map(len, network.batches)) == 5


@pytest.mark.parametrize("unused", [[], ["b"]])
def test_kl_is_that_of_the_whole_strings(unused):
    """The second alphabet has a word that the model lacks, and the machine never says."""
    arcs = [(0, 1, "ab", 0.5), (0, 1, "a", 0.5), (1, 2, "aba", 0.5), *((2, 2, word, 0.0) for word in unused)]
    machine = js.Automaton.from_arcs(arcs, {0: 1.0}, {1: 0.5, 2: 1.0})
    strings = [["a"], ["ab"], ["a", "aba"], ["ab", "aba"]]
    right = np.mean([np.log(0.25 / text_probs(Tokenizer(), string)[0]) for string in strings])
    assert js.kl(machine, js.Corpus.from_strings(strings), model_of()).total == pytest.approx(right, rel=1e-5)


def test_a_tiny_mass_of_other_words_keeps_its_digits():
    row = np.where(np.isin(np.arange(len(PIECES)), [EOS, PIECES.index(" a")]), 0, -100).astype(np.float32)
    logs = model_of(Network(lambda _: row), Tokenizer(True), ["a"]).next_log_probs(js.Corpus.from_strings([["a"]]))
    # There are 3 other boundaries, and 6 tokens that would go on with the word. The first word may begin with those.
    np.testing.assert_allclose(logs[0, :, 1], np.log([9 / 2 + 6 / 4, 3 / 2 + 6 / 4]) - 100, rtol=1e-6)


def test_nothing_follows_a_word_that_cannot_end():
    row = np.where(np.arange(len(PIECES)) == PIECES.index("a"), 0, -np.inf)
    model = model_of(Network(lambda _: row), words=["a"])
    assert np.exp(model.next_log_probs(js.Corpus.from_strings([["a"]]))).tolist() == [[[0, 1, 0], [0, 0, 0]]]
    assert js.log_prob(model, [["a"]]).tolist() == [-np.inf]


def test_a_string_must_fit_the_window():
    network = Network(window=6)
    model, fits, too_long = model_of(network), ["a"] * 2, ["a"] * 3
    with pytest.raises(ValueError, match=r"string 1 of the corpus needs 7 tokens with the longest word, .* at most 6"):
        js.next_log_probs(model, js.Corpus.from_strings([fits, too_long]))
    with pytest.raises(ValueError, match="needs 7 tokens, but"):
        js.log_prob(model, [["a"] * 6])
    assert network.batches == []
    assert np.isfinite(js.next_log_probs(model, js.Corpus.from_strings([fits]))).all()
    assert np.isfinite(js.log_prob(model, [["a"] * 5])).all()


def test_a_word_outside_the_alphabet():
    with pytest.warns(UserWarning, match="weight zero: 'b'"):
        assert np.isinf(js.log_prob(model_of(), [["a"], ["a", "b"], []])).tolist() == [False, True, False]
    for word in ("b", "<other words>"):
        with pytest.raises(ValueError, match=f"no token id: '{word}'; give them to from_pretrained"):
            model_of().next_log_probs(js.Corpus.from_strings([["a", word]]))


def test_a_corpus_of_no_strings():
    assert js.next_log_probs(model_of(), js.Corpus.from_strings([])).shape == (0, 1, len(WORDS) + 2)
    assert js.log_prob(model_of(), []).shape == (0,)


@pytest.mark.parametrize("verb", [js.log_prob, js.next_log_probs])
def test_it_cannot_be_traced(verb):
    with pytest.raises(ValueError, match="reads on the host"):
        jax.jit(functools.partial(verb, model_of(), width=4))(js.Corpus.from_strings(STRINGS))


@pytest.mark.parametrize(
    ("words", "pieces", "message"),
    [
        ("ab", [], "must list some words"),
        ([], [], "must list some words"),
        (["a", "a"], [], "more than once"),
        (["a b", "", "a\n"], [], r"white space; that rules out 'a b', '', 'a\\n'"),
        (["a", "c"], [], "does not know some words.* 'c'"),
        (["a", "</s>"], [], "begins or ends a text.* '</s>'"),
        (["b", "a"], ["a "], "must mark where a word begins.* 'a'"),
    ],
)
def test_words_that_cannot_be_scored(words, pieces, message):
    with pytest.raises(ValueError, match=message):
        spelling_of(Tokenizer(pieces=PIECES + pieces), words)


def test_a_token_that_spans_two_words_is_refused():
    with pytest.raises(ValueError, match="tokens of 'a b' are not those of its words"):
        js.log_prob(model_of(tokenizer=Tokenizer(pieces=[*PIECES, "a b"]), words=["a", "b"]), [["a", "b"]])


def test_what_opens_and_ends_a_text():
    adds, lacks = Tokenizer(True), Tokenizer()
    adds.bos_token_id, lacks.bos_token_id = 2, None
    assert (spelling_of(adds, WORDS).opening, spelling_of(lacks, WORDS).opening) == ([BOS], [EOS])
    lacks.eos_token_id = None
    with pytest.raises(ValueError, match=r"set tokenizer\.eos_token"):
        spelling_of(lacks, WORDS)


def test_the_name_of_a_model_is_no_model():
    with pytest.raises(ValueError, match="takes a causal language model"):
        js.from_pretrained("gpt2", Tokenizer(), WORDS)
