"""Senses by clustering contexts (Huang et al. 2012).

Each use of a word is the idf-weighted mean of its neighbours' vectors. A word's uses are clustered,
the text is relabelled by cluster, and vectors are trained again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....schemas.methods.vectors import SenseClustersSettings
from ....transforms.text.kernels.arrays import Ragged, offsets_of
from ....transforms.text.kernels.jit import inlined, kernel, vectorised_kernel
from ....transforms.text.words.lines import END, ids_of
from ...job import Job
from ..model import unit_rows
from ..publishing import publish, require_room, rotation
from .text import Text
from .train import fit, keep_network, new_network

REACH = 5  # words on each side of a use
MOST_USES = 1000  # of a word, to cluster
LEAST_SHARE = 0.05  # of a word's uses, in a cluster that is kept
STARTS, ITERATIONS = 3, 10
WORDS_AT_ONCE = 1000


class Senses(NamedTuple):
    """Word w has the senses from `firsts[w]` up to `firsts[w + 1]`."""

    firsts: np.ndarray
    centres: np.ndarray
    neighbours: np.ndarray  # what each word adds to a context


def train(job: Job) -> None:
    settings: SenseClustersSettings = job.settings
    text = Text.of(job)
    net = new_network(job, text)
    history = fit(job, text, net, fits=2)
    keep_network(job, net)
    if job.replay:  # the senses are found anew, so they learn from all of the text
        text = Text.of(replace(job, replay=None))
    vectors = net.inputs[:, : settings.dim]
    vectors = vectors - (text.counts / text.counts.sum()).astype(np.float32) @ vectors
    senses = _find_senses(job, text, unit_rows(vectors) * _idf(job, len(vectors))[:, None])

    counts = np.zeros(len(senses.centres), np.int64)
    for labels in (_relabel(ids, senses) for ids in text.streams):
        counts += np.bincount(labels[labels >= 0], minlength=len(counts))
    owners = np.arange(len(text.words)).repeat(np.diff(senses.firsts))
    labelled = replace(
        text,
        words=text.words.take(owners),
        counts=counts,
        relabel=lambda ids: _relabel(ids, senses),
    )
    first, net = net, new_network(replace(job, last=None), labelled)
    if job.last:
        net.inputs[:], net.outputs[:] = first.inputs[owners], first.outputs[owners]
    del first
    history = fit(job, labelled, net, history, fits=2)

    by_sense = net.inputs[:, : settings.dim]
    shares = np.where(text.counts[owners], counts / text.counts[owners].clip(1), 1).astype(
        np.float32
    )
    vectors = np.add.reduceat(by_sense * shares[:, None], senses.firsts[:-1])
    if (turn := rotation(job, vectors)) is not None:
        vectors, by_sense = vectors @ turn, by_sense @ turn
    several = (np.diff(senses.firsts)[owners] > 1) & (counts > 0)
    listed = np.flatnonzero(several).astype(np.int32)
    found = {
        "words": owners[several],
        "shares": shares[several],
        "rows": np.arange(len(listed)),
        "vectors": by_sense[listed],
    }
    publish(job, text.words, vectors, history, senses=found)


def _idf(job: Job, words: int) -> np.ndarray:
    """Over lines, so that a corpus of one document has some too."""
    having, lines = np.zeros(words), 0
    for part in job.inputs["lines"].parts:
        lines += _count_lines(ids_of(part), having)
    return np.log((lines + 1) / np.maximum(1, having)).astype(np.float32)


def _find_senses(job: Job, text: Text, neighbours: np.ndarray) -> Senses:
    """Only the commonest words have enough uses. After a refresh they may not be the first."""
    settings: SenseClustersSettings = job.settings
    used, dim = text.counts * (text.counts >= settings.min_uses), neighbours.shape[1]
    split = len(np.trim_zeros(used, "b"))
    require_room(
        job,
        len(text.words),
        4 * dim * (3 * len(text.words) + 3 * int(np.count_nonzero(used)) * settings.senses),
    )
    random, centres = np.random.default_rng(job.seed), []
    for first in range(0, split, WORDS_AT_ONCE):
        counts = used[first : min(split, first + WORDS_AT_ONCE)]
        offsets = offsets_of(np.minimum(counts, MOST_USES))
        uses = Ragged(offsets, np.zeros((offsets[-1], dim), np.float32))
        seen = np.zeros_like(counts)
        for ids in text.streams:
            _gather_uses(ids, neighbours, first, counts, seen, uses)
        for own in np.split(uses.values, offsets[1:-1]):
            one = np.zeros((1, dim), np.float32)
            centres.append(cluster(unit_rows(own), settings.senses, random) if len(own) else one)
    sizes = [*map(len, centres), *[1] * (len(text.words) - split)]
    unsplit = np.zeros((len(text.words) - split, dim), np.float32)
    return Senses(offsets_of(np.array(sizes)), np.concatenate([*centres, unsplit]), neighbours)


def cluster(uses: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Spherical k-means: the centres of the best of a few starts, less those of small clusters."""
    count = min(count, len(uses))
    centres = np.stack([random.choice(uses, count, replace=False) for _ in range(STARTS)])
    for _ in range(ITERATIONS):
        members = (centres @ uses.T).argmax(axis=1)[:, None] == np.arange(count)[:, None]
        centres = unit_rows(members.astype(np.float32) @ uses)
    cosines = centres @ uses.T
    best = cosines.max(axis=1).sum(axis=1).argmax()
    sizes = np.bincount(cosines[best].argmax(axis=0), minlength=count)
    return centres[best][sizes >= min(sizes.max(), LEAST_SHARE * len(uses))]


@inlined
def _add_context(ids: np.ndarray, at: int, neighbours: np.ndarray, out: np.ndarray) -> None:
    for direction in (-1, 1):
        for other in range(at + direction, at + direction * (REACH + 1), direction):
            if not 0 <= other < len(ids) or ids[other] == END:
                break
            if ids[other] >= 0 and ids[other] != ids[at]:
                for k in range(len(out)):
                    out[k] += neighbours[ids[other], k]


@kernel
def _gather_uses(
    ids: np.ndarray,
    neighbours: np.ndarray,
    first: int,
    counts: np.ndarray,
    seen: np.ndarray,
    uses: Ragged,
) -> None:
    """Of the words from `first` on, evenly through the text."""
    for at in range(len(ids)):
        word = ids[at] - first
        if 0 <= word < len(counts) and counts[word]:
            room = uses.offsets[word + 1] - uses.offsets[word]
            place = seen[word] * room // counts[word]
            seen[word] += 1
            if seen[word] * room // counts[word] > place:
                _add_context(ids, at, neighbours, uses.values[uses.offsets[word] + place])


@vectorised_kernel
def _relabel(ids: np.ndarray, senses: Senses) -> np.ndarray:
    labels, context = ids.copy(), np.empty(senses.neighbours.shape[1], np.float32)
    firsts, centres, neighbours = senses
    for at in range(len(ids)):
        if ids[at] < 0:
            continue
        first, end, highest = firsts[ids[at]], firsts[ids[at] + 1], -np.inf
        labels[at] = first
        if end - first > 1:
            context[:] = 0
            _add_context(ids, at, neighbours, context)
            for sense in range(first, end):
                score = np.float32(0)
                for k in range(len(context)):
                    score += context[k] * centres[sense, k]
                if score > highest:
                    labels[at], highest = sense, score
    return labels


@kernel
def _count_lines(ids: np.ndarray, having: np.ndarray) -> int:
    last, line = np.full(len(having), -1), 0
    for word in ids:
        line += word == END
        if word >= 0 and last[word] != line:
            last[word] = line
            having[word] += 1
    return line
