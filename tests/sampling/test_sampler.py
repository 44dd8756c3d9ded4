"""One sampler for many draws, and shards of one corpus."""

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.automata.sampling.counters import MachineCounter
from jaxsemiring.sampling.walk import pieces
from tests.grammars.cases import grammar
from tests.machines import loop, tangle

A, B, KEY, OTHER = js.Symbol("a"), js.Symbol("b"), jax.random.key(0), jax.random.key(1)
SOURCES = {"machine": tangle(0), "grammar": grammar("S: S S .3 | a .4 | b .3")}


def paths(corpus):
    arcs = np.asarray(corpus.arcs)[: int(np.sum(corpus.path_lengths))]
    return corpus.strings(), arcs.tolist(), np.asarray(corpus.path_lengths).tolist()


def joined(shards):
    return tuple([item for part in parts for item in part] for parts in zip(*map(paths, shards), strict=True))


@pytest.mark.parametrize("name", SOURCES)
def test_a_sampler_draws_what_sample_does_for_any_conditions(name):
    source, own = SOURCES[name], js.Total(A, 9)
    draw = js.sampler(source, 12, own)
    for key, given in (KEY, js.Total(A, 3)), (OTHER, js.Total(A, 40)), (KEY, js.Total(B, 5)), (KEY, None):
        assert paths(draw(key, given)) == paths(js.sample(key, source, 12, given))
        assert paths(draw(key)) == paths(js.sample(key, source, 12, own))


@pytest.mark.thorough
def test_a_table_of_another_shape_draws_the_same_derivations():
    source, given = SOURCES["grammar"], js.Total(A, 5) & js.Total(B, 12)
    draw = js.sampler(source, 3, js.Total(A, 30) & js.Total(B, 12))
    for key in jax.random.split(KEY, 5):
        assert paths(draw(key, given)) == paths(js.sample(key, source, 3, given))


def test_the_table_is_filled_again_only_to_reach_further(monkeypatch):
    reaches, table = [], MachineCounter.table
    monkeypatch.setattr(MachineCounter, "table", lambda self, *sizes: reaches.extend(sizes[1]) or table(self, *sizes))
    draw = js.sampler(tangle(0), 12, js.Total(A, 9))
    assert reaches == [9]
    for total in (9, 3, 14, 0, 12):
        assert np.count_nonzero(draw(KEY, js.Total(A, total)).symbols == 0) == total
    assert reaches == [9, 14]


def test_a_sampler_fails_when_it_is_made_and_outlives_a_failed_draw():
    with pytest.raises(js.InfeasibleError, match="matches no arc"):
        js.sampler(loop(), 12, js.Total(~A, 1))
    draw = js.sampler(js.named("parity"), 12, js.Total(js.Symbol("1"), 14))
    before = draw(KEY).strings()
    with pytest.raises(js.InfeasibleError, match="nearest feasible totals are 14 and 16"):
        draw(KEY, js.Total(js.Symbol("1"), 15))
    assert draw(KEY).strings() == before


@pytest.mark.thorough_but("machine-total", "machine-free", "grammar-total")
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="free"),
        pytest.param({"given": js.Total(A, 90)}, id="total"),
        pytest.param({"given": js.Total(A, at_least=90) & js.Containing(B, 20), "max_length": 9}, id="ranges"),
        pytest.param({"given": js.Total(A, 50), "lengths": np.arange(37) % 5 + 1}, id="lengths"),
    ],
)
@pytest.mark.parametrize("name", SOURCES)
def test_shards_join_to_the_whole_corpus(name, options):
    draw = js.sampler(SOURCES[name], 37, **options)
    for shards in (1, 2, 5, 37, 50):
        parts = [draw(KEY, shard=(index, shards)) for index in range(shards)]
        assert joined(parts) == paths(draw(KEY))
        assert np.ptp([len(part) for part in parts]) <= 1
    assert paths(js.sample(KEY, SOURCES[name], 37, shard=(3, 50), **options)) == paths(parts[3])


def test_shards_that_are_far_smaller_than_the_corpus_and_the_pieces_change_nothing(monkeypatch):
    draw = js.sampler(tangle(0), 4000, js.Total(A, 100))
    whole = paths(draw(KEY))
    assert joined(draw(KEY, shard=(index, 9)) for index in range(9)) == whole
    monkeypatch.setattr(pieces, "_MANY", 4)
    monkeypatch.setattr(pieces, "_FEW", 4)
    monkeypatch.setattr(pieces, "_LEAST_ROOM", 64)
    assert paths(draw(KEY)) == whole


@pytest.mark.thorough
def test_a_sampler_and_its_shards_can_be_traced():
    draw = js.sampler(tangle(0), 37, js.Total(A, 90), capacity=512)
    assert paths(jax.jit(lambda key: draw(key, shard=(3, 4)))(KEY)) == paths(draw(KEY, shard=(3, 4)))


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ((2, 2), "count from 0"),
        ((0, 0), "no shard 0 of 0"),
        ((-1, 2), "at least 0"),
        (3, "a pair"),
        ((0.5, 2), "whole"),
    ],
)
def test_a_bad_shard_is_refused(shard, cause):
    with pytest.raises(ValueError, match=cause):
        js.sample(KEY, loop(), 12, shard=shard)
