"""kNN-LM (Khandelwal et al. 2020): a network, mixed with what followed the nearest contexts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.methods.language import KnnLmSettings
from ...schemas.storage.atomic import read_json, write_json
from ...schemas.storage.paths import to_fill
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.load_init import start_of
from ..hub.text_only import reserve_for_textmill
from ..job import Job
from ..neural.batches import Batch
from ..neural.devices import choose_device
from .decoding import Reader
from .key_index import KeyIndex, new_index
from .model import Text
from .neural import NeuralModel, plain_network, read_predictor
from .predictor import Follower, at_targets
from .publishing import held_out_scores, sample_texts, tokens_of

INDEX, SETTINGS = "store.faiss", "store.json"
KEYS_PER_CLUSTER = 40  # from which the clusters are found
QUERIES = 2048  # at a time
WEIGHTS = np.arange(0, 20) / 20


class Mix(NamedTuple):
    neighbors: int
    weight: float
    temperature: float


def votes_of(distances: np.ndarray, temperature: float) -> np.ndarray:
    """[query, neighbour], from the nearest on: each one's share."""
    shares = np.exp((distances[:, :1] - distances) / np.float32(temperature))
    return shares / shares.sum(axis=1, keepdims=True)


def mixed(logs: np.ndarray, voted: np.ndarray, weight: float) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.logaddexp(logs + math.log1p(-weight), np.log(weight * voted))


class KnnModel(NeuralModel):
    scored_tokens = 1 << 14

    def __init__(self, network: Any, tokens: TextTokenizer, index: KeyIndex, mix: Mix):
        super().__init__(network, tokens)
        self.index, self.mix = index, mix

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        index, mix = new_index(), Mix(**read_json(files[SETTINGS]))
        index.read(files[INDEX])
        return cls(*read_predictor(files, plain_network), index, mix)

    def nearest(self, keys: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and tokens. Where it finds too few, the rest are infinitely far."""
        distances, tokens = self.index.search(keys.float().cpu().numpy(), self.mix.neighbors)
        distances[tokens < 0], distances[tokens[:, 0] < 0, 0] = np.inf, 0
        return distances, tokens

    @torch.no_grad()
    def evidence(self, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For some targets at a time: the network's log probability, the neighbours' distances,
        and whether each is followed by the target.
        """
        states, keys = (at_targets(x, batch) for x in self.network.read_with_keys(batch.layout))
        for at in range(0, len(keys), QUERIES):
            answers, own = batch.targets.token[at : at + QUERIES], slice(at, at + QUERIES)
            distances, tokens = self.nearest(keys[own])
            logs = self.network.softmax.scores(states[own], answers).cpu().numpy()
            yield logs, distances, tokens == answers[:, None]

    def reader(self, prompt: str = "") -> Reader:
        follower = Follower(self.network)

        @torch.no_grad()
        def read(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            states, keys = follower.states(rows, ids)
            logs = self.network.softmax.log_chances(states).cpu().numpy()
            (distances, tokens), voted = self.nearest(keys), np.zeros_like(logs)
            shares = votes_of(distances, self.mix.temperature) * (tokens >= 0)
            np.add.at(voted, (np.arange(len(logs))[:, None], tokens), shares)
            return mixed(logs, voted, self.mix.weight)

        return read

    def _scores(self, batch: Batch) -> np.ndarray:
        _, weight, temperature = self.mix
        found = [
            mixed(logs, (votes_of(distances, temperature) * hits).sum(axis=1), weight)
            for logs, distances, hits in self.evidence(batch)
        ]
        return np.concatenate(found)


def train(job: Job) -> None:
    how, tokens, shards = job.settings, tokens_of(job), job.inputs["shards"].parts
    torch.set_num_threads(job.threads)
    start, end = start_of(job, tokens, job.inputs["init"]), tokens.id("sep")
    start.load_into(network := plain_network(start.model_config, end))
    base = NeuralModel(network.to(choose_device(job.compute, 1)), tokens)
    base.scored_tokens = KnnModel.scored_tokens
    validation = sample_texts(shards, Split.VALIDATION, end, base.scored_tokens)
    if not validation and None in (how.weight, how.temperature):
        raise TextmillError(
            f"{job.name}: no text is held out to choose its weight and temperature on. Set both, "
            "or corpus.validation."
        )
    index = _store(base, sample_texts(shards, Split.TRAIN, end, how.most_keys), job)
    model = KnnModel(network, tokens, index, Mix(min(how.neighbors, index.size()), 0, 1))
    model.mix = _tuned(model, validation, how)
    metrics = held_out_scores(job, model) | {"store": model.mix._asdict() | {"keys": index.size()}}
    if alone := held_out_scores(job, base):
        metrics["held_out"]["base"] = alone["held_out"]["perplexity"]
    with to_fill(job.out) as out:
        start.write(out, tokens)
        reserve_for_textmill(out)
        index.write(out / INDEX)
        write_json(out / SETTINGS, model.mix._asdict())
    job.finish(metrics, [])


@torch.no_grad()
def _store(base: NeuralModel, texts: Sequence[Text], job: Job) -> KeyIndex:
    def entries(texts: Sequence[Text]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch, _ in base.batches(texts):
            keys = at_targets(base.network.read_with_keys(batch.layout)[1], batch)
            yield keys.float().cpu().numpy(), batch.targets.token

    if not (total := sum(len(text.ids) for text in texts)):
        raise TextmillError("The training text has no tokens to store. Check the corpus.")
    clusters, reach = max(1, min(int(1.5 * total**0.5), total // 1000)), base.network.reach
    pieces = [Text(ids[at : at + reach]) for ids, _ in texts for at in range(0, len(ids), reach)]
    sample = pieces[:: max(1, total // (KEYS_PER_CLUSTER * max(clusters, reach)))]
    index, sampled_keys = new_index(), np.concatenate([keys for keys, _ in entries(sample)])
    index.cluster(sampled_keys, clusters, job.seed, job.threads)
    for keys, answers in entries(texts):
        index.add(keys, answers)
    return index


def _tuned(model: KnnModel, texts: Sequence[Text], how: KnnLmSettings) -> Mix:
    if how.weight is not None and how.temperature:
        return Mix(model.mix.neighbors, how.weight, how.temperature)
    found = (each for batch, _ in model.batches(texts) for each in model.evidence(batch))
    logs, distances, hits = map(np.concatenate, zip(*found, strict=True))
    farthest = np.where(np.isfinite(distances), distances, 0).max(axis=1)
    spread, tried = max(1e-6, float(np.median(farthest - distances[:, 0]))), {}
    for temperature in (
        [how.temperature] if how.temperature else spread * 2 ** np.arange(-7, 2, 0.5)
    ):
        voted = (votes_of(distances, temperature) * hits).sum(axis=1)
        for weight in WEIGHTS if how.weight is None else [how.weight]:
            mix = Mix(model.mix.neighbors, float(weight), float(temperature))
            tried[mix] = mixed(logs, voted, mix.weight).mean()
    return max(tried, key=tried.__getitem__)
