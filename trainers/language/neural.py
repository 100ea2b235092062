"""A neural language model: started, trained, published and used."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ...schemas.storage.paths import to_fill
from ...transforms.text.tokenizers.shards import token_frequencies
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.checkpoint import PretrainedCheckpoint
from ..hub.load_init import start_of
from ..job import Job
from ..neural.batches import Batch, Layout
from ..neural.devices import choose_device, memory_advice, seed_on
from ..neural.loop import fit
from ..neural.transformer.model_config import ModelConfig
from .decoding import Reader
from .model import LanguageModel, Text
from .networks.embeddings import start_from_vectors
from .networks.gpt import Gpt
from .networks.recurrent import Recurrent
from .predictor import Follower, Predictor
from .publishing import held_out_scores, tokens_of
from .sequences import Sequences
from .windows import windows

# From a shape, the end token and the settings.
Make = Callable[[ModelConfig, int, Any], Predictor]


def plain_network(shape: ModelConfig, end: int, settings: Any = None) -> Predictor:
    return (Recurrent if shape.cell else Gpt)(shape, end, settings)


class NeuralModel(LanguageModel):
    def __init__(self, network: Any, tokens: TextTokenizer):
        super().__init__(tokens)
        self.network = network.eval()

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        return cls(*read_predictor(files, plain_network))

    @torch.no_grad()
    def logits(self, ids: Sequence[int]) -> torch.Tensor:
        """[position, vocabulary]: the log probabilities of what follows each of these ids."""
        return self.network.softmax.log_chances(self.network.read(Layout.of([[*ids]]))[0])

    @torch.no_grad()
    def log_chances(self, texts: Sequence[Text]) -> list[np.ndarray]:
        edges = np.cumsum([0, *(len(text.ids) for text in texts)])
        logs = np.empty(edges[-1], np.float32)
        for batch, places in self.batches(texts):
            logs[places] = self._scores(batch)
        return np.split(logs, edges)[1:-1]

    def batches(self, texts: Sequence[Text]) -> Iterator[tuple[Batch, np.ndarray]]:
        return windows(texts, self.tokens.start, self.network.reach, self.network.overlap)

    def reader(self, prompt: str = "") -> Reader:
        return Follower(self.network).log_chances

    def _scores(self, batch: Batch) -> np.ndarray:
        return self.network.scores(batch)


def read_predictor(
    files: Mapping[str, Path], make: Make, name: str = ""
) -> tuple[Predictor, TextTokenizer]:
    checkpoint = PretrainedCheckpoint.read(files, name or str(files["config.json"].parent))
    tokens = TextTokenizer.open(files).predicting()
    checkpoint.load_into(network := make(checkpoint.model_config, tokens.id("sep"), None))
    return network, tokens


def train(job: Job) -> None:
    teach(job, plain_network, NeuralModel)


def teach(
    job: Job,
    make: Make,
    as_model: Callable[[Any, TextTokenizer], LanguageModel],
    add_files: Callable[[Path], None] | None = None,
) -> None:
    tokens, metrics = tokens_of(job), dict[str, Any](steps=job.settings.steps)
    start, end = start_of(job, tokens, job.last or job.inputs.get("init")), tokens.id("sep")
    if start.model_config.cell:
        start = replace(start, model_config=replace(start.model_config, cell=job.method))

    def build() -> Predictor:
        seed_on(torch.device("cpu"), job.seed)  # so every worker starts alike, on any device
        (network := make(start.model_config, end, job.settings)).initialise()
        if start.weights:
            metrics.update({"created": own} if (own := start.load_into(network)) else {})
            return network
        counts = token_frequencies(job.inputs["shards"].parts)
        counts = np.pad(counts, (0, len(tokens) - len(counts))) + 1
        counts[end] += sum(part.counters.get("train", 0) for part in job.inputs["shards"].parts)
        network.favour(counts / counts.sum())
        if "vectors" in job.inputs and "entities" not in job.inputs:
            vectors = job.inputs["vectors"].local_files()
            metrics["from_vectors"] = start_from_vectors(network.encoder.tokens, tokens, vectors)
        return network

    torch.set_num_threads(job.threads)
    with memory_advice(job.name):
        has_gaps = bool(start.model_config.cell)
        streams = (Sequences(job, s, tokens, has_gaps) for s in ("train", "validation"))
        trained, history = fit(job, build, *streams)
        if not job.process_group.is_rank_zero:
            return
        weights = start.weights | trained.state_dict()
        trained.to(choose_device(job.compute, job.process_group.size))
        metrics |= held_out_scores(job, as_model(trained, tokens))
    with to_fill(job.out) as out:
        replace(start, weights=weights).write(out, tokens)
        if add_files:
            add_files(out)
    job.finish(metrics, history)
