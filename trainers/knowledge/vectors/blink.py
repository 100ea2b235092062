"""BLINK's bi-encoder (Wu et al. 2020): a mention in its text is near its entity's description.

Masks stand for the paper's two marks around a mention, and the separator for the one after a
name, so a checkpoint needs no new tokens.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ....schemas.methods import knowledge as knowledge_models
from ....schemas.storage.atomic import read_json
from ....schemas.workspace.artifacts import File, Part
from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.linking.linker import Reranker
from ....transforms.text.linking.spans import Spans
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...encoders.pretraining import pretrain
from ...hub.checkpoint import PretrainedCheckpoint
from ...hub.text_only import reserve_for_textmill
from ...job import Job
from ...neural import noise
from ...neural.batches import Batch, Layout, Targets
from ...neural.devices import send
from ...neural.objective import Objective, summed_loss
from ...neural.transformer.attention import HIDDEN
from ...neural.transformer.model import Transformer
from ...neural.transformer.model_config import ModelConfig
from ..in_batch_negatives import chance_loss, rivals_of
from .entity_table import FILE, EntityTable
from .model import write_entities

AT_ONCE = 128  # texts
CHARACTERS_PER_TOKEN = 8  # at most, for all that matters: no more text is tokenised


def first_states(encoder: Transformer, layout: Layout) -> Tensor:
    """Scaled, so that the product of two starts out as a modest logit."""
    firsts = layout.real & (np.arange(layout.ids.shape[1]) == 0)
    return encoder(layout, firsts) / encoder.model_config.width**0.25


@torch.no_grad()
def encode_rows(encoder: Transformer, rows: Sequence[list[int]]) -> np.ndarray:
    vectors = np.empty((len(rows), encoder.model_config.width), np.float32)
    order = np.argsort([len(row) for row in rows], kind="stable")
    for some in np.split(order, range(AT_ONCE, len(order), AT_ONCE)) if len(rows) else ():
        layout = Layout.of([rows[number] for number in some])
        vectors[some] = first_states(encoder, layout).float().cpu().numpy()
    return vectors


class BiEncoder(Objective):
    def __init__(
        self,
        shape: ModelConfig,
        tokens: TextTokenizer,
        base: KnowledgeBase,
        how: knowledge_models.BlinkSettings,
    ):
        super().__init__()
        self.encoder, self.describer = Transformer(shape), Transformer(shape)
        self.tokens, self.base, self.settings = tokens, base, how
        self.terms = {"retrieval": 1.0, "retrieval_baseline": 0.0, "retrieved": 0.0}

    def initialise(self) -> None:
        self.describer.load_state_dict(self.encoder.state_dict())

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        own = self.describer.state_dict()
        return {
            f"describer.{n}": weights.get(f"describer.{n}", weights[f"encoder.{n}"]) for n in own
        }

    def for_probe(self) -> None:
        return None

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return {}

    def counts(self, batch: Batch) -> dict[str, int]:
        return dict.fromkeys(self.terms, int((batch.targets.offset == 0).sum()))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each entity stands once among the classes, however many rows mention it."""
        asked, (entities, is_rival) = _asked(batch), rivals_of(batch, self._entities_in)
        is_rival = is_rival[asked.row]
        contexts = first_states(self.encoder, batch.layout)
        contexts = contexts.index_select(0, send(asked.row, contexts.device))
        with noise.numbered(entities):
            described = first_states(self.describer, Layout.of(self.describe(entities)))
        logits = (contexts @ described.T).masked_fill(send(~is_rival, contexts.device), HIDDEN)
        answers = np.searchsorted(entities, asked.target)
        return {
            "retrieval": summed_loss(logits, answers),
            "retrieval_baseline": torch.tensor(chance_loss(is_rival), device=logits.device),
            "retrieved": (logits.argmax(dim=1) == send(answers, logits.device)).sum().float(),
        }

    def _entities_in(self, batch: Batch) -> np.ndarray:
        """The answers, and their mentions' hard negatives."""
        asked, mentions = _asked(batch), batch.layout.mentions
        if not (mentions and self.settings.hard_negatives):
            return asked.target
        is_asked = np.isin(mentions.row << 20 | mentions.start, asked.row << 20 | asked.span_start)
        candidates = mentions.candidates[is_asked, : self.settings.hard_negatives + 1]
        return np.union1d(asked.target, candidates[candidates >= 0])

    def describe(self, entities: np.ndarray) -> list[list[int]]:
        (cls, sep, _), length, rows = self.tokens.frame, self.settings.length, []
        for entity in self.base.take(entities, "name", "type", "description").to_pylist():
            about = " ".join(f"{entity['type'].replace('|', ', ')} {entity['description']}".split())
            texts = (text[: CHARACTERS_PER_TOKEN * length] for text in (entity["name"], about))
            name, rest = (self.tokens.ids_amid(text) for text in texts)
            rows.append([*[cls, *name, sep, *rest][: length - 1], sep])
        return rows


def _asked(batch: Batch) -> Targets:
    return batch.targets.where(batch.targets.offset == 0)


def train(job: Job) -> None:
    base = KnowledgeBase(job.inputs["mentions"].parts[0])

    def add_vectors(trained: Any, out: Path) -> None:
        entities = np.arange(len(base))
        blocks = np.split(entities, range(10_000, len(base), 10_000))
        vectors = [encode_rows(trained.describer, trained.describe(some)) for some in blocks]
        counts = np.zeros(len(base), np.int64)
        for part in job.inputs["mentions"].having("linked"):
            found = part.columns("linked", "entity")["entity"].to_numpy()
            counts += np.bincount(found[found >= 0], minlength=len(base))
        write_entities(out, base, entities, counts, np.concatenate(vectors))
        reserve_for_textmill(out)

    pretrain(job, lambda shape, tokens: BiEncoder(shape, tokens, base, job.settings), add_vectors)


def open_reranker(model: Part) -> Reranker:
    return _opened(tuple(model.files.items()))


@lru_cache(1)
def _opened(files: tuple[tuple[str, File], ...]) -> Reranker:
    return read_reranker(
        {n: file.local() for n, file in files if not n.startswith(("link", "vec"))}
    )


def read_reranker(files: Mapping[str, Path]) -> Reranker:
    checkpoint, table = PretrainedCheckpoint.read(files, "blink"), EntityTable(files[FILE])
    encoder, tokens = (
        Transformer(checkpoint.model_config).eval(),
        TextTokenizer.open(files).suited(False),
    )
    encoder.load_state_dict({n: checkpoint.weights[f"encoder.{n}"] for n in encoder.state_dict()})
    (cls, sep, _), mask = tokens.frame, tokens.id("mask")
    room = read_json(files["model.json"])["length"] - 4

    def row_of(text: str, start: int, end: int) -> list[int]:
        start, reach = start - (text[start - 1 : start] == " "), CHARACTERS_PER_TOKEN * room
        pieces = text[max(0, start - reach) : start], text[start:end], text[end : end + reach]
        before, own, after = map(tokens.ids, pieces)
        spare = room - len(own := own[:room])
        kept = min(len(before), max(spare // 2, spare - len(after)))
        return [cls, *before[len(before) - kept :], mask, *own, mask, *after[: spare - kept], sep]

    def rerank(texts: pa.Array, spans: Spans, candidates: Ragged) -> np.ndarray:
        """The best candidate gets 0, so that the priors still say how likely any of them is."""
        if not len(spans.text):
            return np.zeros(0)
        own, places = texts.to_pylist(), zip(*(field.tolist() for field in spans[:3]), strict=True)
        contexts = encode_rows(encoder, [row_of(own[text], *edges) for text, *edges in places])
        sizes, vectors = candidates.lengths, table.raw(candidates.values)
        scores = np.einsum("ij,ij->i", contexts.repeat(sizes, axis=0), vectors)
        return scores - np.maximum.reduceat(scores, candidates.offsets[:-1]).repeat(sizes)

    return rerank
