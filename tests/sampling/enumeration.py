"""The law of whole corpora under any conditions, by listing paths and reading each condition as it is defined."""

import collections
import itertools

import numpy as np

import jaxsemiring as js
from tests import reference


def holds(kind, ends, counts):
    """`counts` is [corpus, string]."""
    low, high = ends
    value = {js.Each: counts, js.Total: counts.sum(1), js.Containing: (counts > 0).sum(1)}[kind]
    met = (value >= np.asarray(low)) & (value <= np.asarray(np.inf if high is None else high))
    return met.reshape(len(counts), -1).all(1)


def classes(m, masks, most):
    """For each vector of counts, the weight of its paths, by a product machine. `most` stands for that or more."""
    plain, shape = reference.plain(m), (most + 1,) * len(masks)
    states, counts = len(plain.final), np.indices(shape).reshape(len(masks), -1)
    matrix = np.zeros((counts.shape[1] * states,) * 2)
    for arc, step in enumerate(np.transpose(masks)):
        after = np.ravel_multi_index(np.minimum(counts + step[:, None], most), shape)
        cells = np.arange(counts.shape[1]) * states + plain.source[arc], after * states + plain.target[arc]
        np.add.at(matrix, cells, plain.weights[arc])
    start = np.concatenate([plain.initial, np.zeros(len(matrix) - states)])
    weights = np.linalg.solve((np.eye(len(matrix)) - matrix).T, start).reshape(-1, states) @ plain.final
    return {tuple(cell): weight for cell, weight in zip(counts.T.tolist(), weights, strict=True) if weight > 1e-15}


def allowed(m, num_strings, parts, most):
    """The masks, and the weight of every allowed way to give each string its counts. Every limit is below `most`."""
    events = list(dict.fromkeys(part.event for part in parts))
    masks = [np.asarray(event.mask(m)) for event in events]
    return masks, *allowed_counts(classes(m, masks, most), events, num_strings, parts)


def allowed_counts(weights, events, num_strings, parts):
    """The same, from the weight of each vector of counts of the events."""
    picks = np.indices((len(weights),) * num_strings).reshape(num_strings, -1).T
    counts, keep = np.array(list(weights))[picks], True
    for part in parts:
        keep &= holds(type(part), part.ends(), counts[:, :, events.index(part.event)])
    return counts[keep], np.array(list(weights.values()))[picks[keep]].prod(1)


def log_evidence(m, num_strings, parts, most=6):
    with np.errstate(divide="ignore"):
        return np.log(allowed(m, num_strings, parts, most)[2].sum() / reference.plain(m).pathsum() ** num_strings)


def corpus_law(m, num_strings, parts, most=6, least=1e-5):
    """The probability of every likely corpus of paths, given the conditions."""
    masks, counts, weights = allowed(m, num_strings, parts, most)
    by_counts, pathsum = collections.defaultdict(list), reference.plain(m).pathsum()
    for arcs, probability in reference.paths(m, least).items():
        cell = tuple(min(int(mask[list(arcs)].sum()), most) for mask in masks)
        by_counts[cell].append((arcs, probability * pathsum))
    return law_of_corpora(by_counts, counts, weights)


def law_of_corpora(by_counts, counts, weights):
    """`by_counts` lists the likely paths that have each vector of counts, with their weights."""
    law = {}
    for cells in counts[weights > 1e-4 * weights.sum()].tolist():
        for corpus in itertools.product(*(by_counts[tuple(cell)] for cell in cells)):
            law[tuple(arcs for arcs, _ in corpus)] = np.prod([weight for _, weight in corpus]) / weights.sum()
    return law


def paths_of(corpus):
    """For a batch of corpora, each as a tuple of paths."""
    ends = np.cumsum(corpus.check().path_lengths, 1).tolist()
    rows = zip(corpus.arcs.tolist(), ends, strict=True)
    return [tuple(tuple(arcs[start:end]) for start, end in itertools.pairwise([0, *ends])) for arcs, ends in rows]
