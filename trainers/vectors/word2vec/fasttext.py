"""fastText (Bojanowski et al. 2017): skip-gram on the mean of a word and its n-grams."""

import numpy as np

from ....schemas.methods.vectors import FastTextSettings
from ....transforms.text.kernels.arrays import Ragged
from ...job import Job
from ..publishing import publish
from .subwords import Hashing
from .text import Text
from .train import fit, keep_network, means_of, new_network, restore_rows


def train(job: Job) -> None:
    """Only the buckets that the vocabulary reaches get a row."""
    settings: FastTextSettings = job.settings
    text, hashing = Text.of(job), Hashing(settings.min_n, settings.max_n, settings.buckets)
    ngrams, words = hashing.of_words(text.words.to_pylist()), len(text.words)
    used, places = np.unique(ngrams.values, return_inverse=True)
    rows = np.insert(words + places, ngrams.offsets[:-1], np.arange(words)).astype(np.int32)
    pieces = Ragged(ngrams.offsets + np.arange(words + 1), rows)
    net = new_network(job, text, pieces)
    if last := job.last_file("subwords.safetensors"):
        restore_rows(last, "used", used, rows=net.inputs[words:, : settings.dim])
    history = fit(job, text, net)
    keep_network(job, net)
    subwords = {"used": used, "rows": net.inputs[words:, : settings.dim]}
    vectors = means_of(net.inputs, pieces)[:, : settings.dim]
    publish(job, text.words, vectors, history, subwords=subwords)
