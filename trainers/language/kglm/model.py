"""KGLM, trained and published: it links the text that it is given, and its facts can be changed."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from ....schemas.errors import TextmillError, suggest
from ....schemas.storage.atomic import read_json
from ....transforms.text.kernels.arrays import numbers
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.linking.linker import Linker
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...job import Job
from ...knowledge.bundling import carried_part
from ...knowledge.vectors import entity_table
from ...knowledge.vectors.entity_table import EntityTable
from ...neural.batches import Batch, Mentions
from ..decoding import Reader
from ..model import Text
from ..neural import NeuralModel, read_predictor, teach
from ..predictor import Follower
from ..publishing import tokens_of
from . import graph
from .graph import Graph, Names
from .inference import Belief, Forecast, estimated_scores
from .network import Grounded, Knowledge


class GraphModel(NeuralModel):
    linker: Linker

    def __init__(self, network: Any, tokens: TextTokenizer, samples: int):
        super().__init__(network, tokens)
        self.samples = samples

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        about, table = read_json(files["model.json"]), EntityTable(files[entity_table.FILE])
        names = Names(
            KnowledgeBase(carried_part(files)).opened(), TextTokenizer.open(files).predicting()
        )
        knowledge = Knowledge(
            table, Graph.read(files[graph.FILE], table.has), names, about["reach"]
        )
        return cls(*read_predictor(files, partial(Grounded, knowledge)), about["samples"])

    def set_fact(self, head: str, relation: str, tail: str) -> None:
        """In this copy of the model, it replaces what the head had under the relation."""
        facts: Graph = self.network.knowledge.graph
        if relation not in facts.relations:
            raise TextmillError(
                f"There is no relation {relation!r}. {suggest(relation, facts.relations)}"
            )
        ends = self.linker.base.find(pa.array([head, tail]))
        for name, entity, has_vector in zip((head, tail), ends, facts.has(ends), strict=True):
            if not has_vector:
                lack = "is not the id or the name of one entity" if entity < 0 else "has no vector"
                raise TextmillError(f"{name!r} {lack}.")
        facts.set(int(ends[0]), facts.relations.index(relation), int(ends[1]))

    def read(self, texts: Sequence[str]) -> list[Text]:
        read, linked = super().read(texts), self.linker.read(texts)
        encoded, spans = self.tokens.encode(texts)
        if (kept := self.tokens.tidy(encoded)) is not None:
            encoded, spans = encoded.where(kept), spans[kept]
        edges = np.searchsorted(numbers(linked, "document"), np.arange(len(texts) + 1))
        for number, own in enumerate(np.split(spans, encoded.offsets)[1:-1]):
            table = linked.slice(edges[number], edges[number + 1] - edges[number])
            start = np.searchsorted(own[:, 1], numbers(table, "char_start"), "right")
            end = np.searchsorted(own[:, 0], numbers(table, "char_end"))
            is_clear = (
                (start < end) & (start >= np.append(0, end[:-1])) & (end < len(read[number].ids))
            )
            mentions = Mentions.listed(table, 0 * start, start, end).where(is_clear)
            read[number] = read[number]._replace(mentions=mentions)
        return read

    def reader(self, prompt: str = "") -> Reader:
        """The local graph starts with what the linker finds in the prompt."""
        [(text, found)], knowledge = self.read([prompt]), self.network.knowledge
        assert found
        ages = zip(found.entity.tolist(), (len(text) - 1 - found.end).tolist(), strict=True)
        local = {
            e: age for e, age in ages if age < knowledge.reach and knowledge.graph.has(np.array(e))
        }
        follower, forecasts = Follower(self.network), list[Forecast]()

        @torch.no_grad()
        def read(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            beliefs = [
                forecasts[row].after(int(own[-1])) if forecasts else Belief(local)
                for row, own in zip(rows, ids, strict=True)
            ]
            forecasts[:] = map(
                partial(Forecast, self.network), follower.states(rows, ids)[0], beliefs
            )
            return np.stack([forecast.logs for forecast in forecasts])

        return read

    def _scores(self, batch: Batch) -> np.ndarray:
        return estimated_scores(self.network, batch, self.samples)


def train(job: Job) -> None:
    table = EntityTable.of(job.inputs["vectors"])
    base = KnowledgeBase(job.inputs["entities"].parts[0])
    facts = Graph(base.triples(), base.relations, table.has)
    if not len(facts.triples):
        raise TextmillError(
            f"{job.name} needs triples whose ends have vectors. Check knowledge.triples."
        )
    knowledge = Knowledge(table, facts, Names(base, tokens_of(job)), job.settings.reach)
    as_model = partial(GraphModel, samples=job.settings.samples)
    teach(job, partial(Grounded, knowledge), as_model, lambda out: facts.write(out / graph.FILE))
