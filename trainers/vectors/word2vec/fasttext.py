"""fastText (Bojanowski et al. 2017): skip-gram on the mean of a word and its n-grams."""

import numpy as np

from ....schemas.methods.vectors import FastTextSettings
from ....transforms.text.kernels.arrays import Ragged
from ...job import Job
from ..publishing import publish
from .subwords import NgramHasher
from .text import TrainingText
from .train import fit, mean_vectors, new_network, restore_rows, save_network


def train(job: Job[FastTextSettings]) -> None:
    """The input table has the words' rows, and then one for each bucket that some word uses."""
    settings = job.settings
    text = TrainingText.of(job)
    size = len(text.words)
    hasher = NgramHasher(settings.min_n, settings.max_n, settings.buckets)
    ngrams = hasher.buckets_of(text.words.to_pylist())
    used_buckets, bucket_rows = np.unique(ngrams.values, return_inverse=True)
    # Each word's own row goes before those of its n-grams.
    rows = np.insert(size + bucket_rows, ngrams.offsets[:-1], np.arange(size)).astype(np.int32)
    subword_rows = Ragged(ngrams.offsets + np.arange(size + 1), rows)

    network = new_network(job, text, subword_rows)
    bucket_vectors = network.inputs[size:, : settings.dim]
    if previous := job.last_file("subwords.safetensors"):
        restore_rows(previous, "used", used_buckets, rows=bucket_vectors)
    history = fit(job, text, network)
    save_network(job, network)
    vectors = mean_vectors(network.inputs, subword_rows)[:, : settings.dim]
    subwords = {"used": used_buckets, "rows": bucket_vectors}
    publish(job, text.words, vectors, history, subwords=subwords)
