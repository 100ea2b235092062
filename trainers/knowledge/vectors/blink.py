"""BLINK's bi-encoder (Wu et al. 2020): a mention in its text is near its entity's description.

Mask tokens stand for the paper's two markers around a mention, and the separator for the one after
a name, so a checkpoint needs no new tokens.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ....schemas.methods.knowledge import BlinkSettings
from ....schemas.storage.atomic import read_json
from ....schemas.storage.paths import writable_folder
from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.linking.choice.disambiguation import Reranker
from ....transforms.text.linking.spans import MentionSpans
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...distributed import ProcessGroup
from ...encoders.pretraining import pretrain
from ...hub.checkpoint import PretrainedCheckpoint
from ...hub.text_only import reserve_for_textmill
from ...job import Job
from ...neural import noise
from ...neural.batches import Batch, Layout, Targets
from ...neural.devices import choose_device, to_device
from ...neural.objective import Objective, summed_loss
from ...neural.transformer.attention import MASKED_LOGIT
from ...neural.transformer.model import Transformer
from ...neural.transformer.model_config import ModelConfig
from ...neural.transformer.wrapped import make_transformer
from ..in_batch_negatives import in_batch_classes, uniform_loss
from .entity_table import ENTITIES_FILE, EntityTable
from .model import write_entities

BATCH_ROWS = 128
ENTITIES_PER_BLOCK = 10_000  # so many descriptions are tokenised at a time
MAX_CHARACTERS_PER_TOKEN = 8  # text is cut to this many for each token of room, before tokenising


def cls_states(encoder: Transformer, layout: Layout) -> Tensor:
    """Returns [row, width], scaled so that the product of two starts out as a modest logit."""
    is_first = layout.real & (np.arange(layout.ids.shape[1]) == 0)
    return encoder(layout, is_first) / encoder.model_config.width**0.25


@torch.no_grad()
def encode_rows(encoder: Transformer, rows: Sequence[list[int]]) -> np.ndarray:
    vectors = np.empty((len(rows), encoder.model_config.width), np.float32)
    by_length = np.argsort([len(row) for row in rows], kind="stable")
    for start in range(0, len(rows), BATCH_ROWS):
        indices = by_length[start : start + BATCH_ROWS]
        layout = Layout.of([rows[index] for index in indices])
        vectors[indices] = cls_states(encoder, layout).float().cpu().numpy()
    return vectors


class BiEncoder(Objective):
    """`encoder` reads a mention in its context, and `describer` an entity's description."""

    def __init__(
        self,
        config: ModelConfig,
        tokenizer: TextTokenizer,
        base: KnowledgeBase,
        settings: BlinkSettings,
    ):
        super().__init__()
        self.encoder = make_transformer(config)
        self.describer = make_transformer(config)
        self.terms = {"retrieval": 1.0, "retrieval_baseline": 0.0, "retrieved": 0.0}
        self._tokenizer = tokenizer
        self._base = base
        self._settings = settings

    def initialise(self) -> None:
        self.describer.load_state_dict(self.encoder.state_dict())

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From a plain encoder's checkpoint, both towers start with the same weights."""
        return {
            f"describer.{name}": weights.get(f"describer.{name}", weights[f"encoder.{name}"])
            for name in self.describer.state_dict()
        }

    def for_probe(self) -> None:
        return None

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return {}

    def counts(self, batch: Batch) -> dict[str, int]:
        return dict.fromkeys(self.terms, int((batch.targets.offset == 0).sum()))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each entity stands once among the classes, however many rows mention it."""
        queries = _marked_mentions(batch)
        entities, in_group = in_batch_classes(batch, self._entities_in)
        is_class = in_group[queries.row]
        contexts = cls_states(self.encoder, batch.layout)
        device = contexts.device
        contexts = contexts.index_select(0, to_device(queries.row, device))
        with noise.with_row_keys(entities):
            descriptions = cls_states(self.describer, Layout.of(self.description_rows(entities)))
        logits = (contexts @ descriptions.T).masked_fill(to_device(~is_class, device), MASKED_LOGIT)
        targets = np.searchsorted(entities, queries.target)
        return {
            "retrieval": summed_loss(logits, targets),
            "retrieval_baseline": to_device(torch.tensor(uniform_loss(is_class)), device),
            "retrieved": (logits.argmax(dim=1) == to_device(targets, device)).sum().float(),
        }

    def description_rows(self, entities: np.ndarray) -> list[list[int]]:
        """Returns `[CLS] name [SEP] types and description [SEP]` for each entity."""
        cls, sep, _ = self._tokenizer.frame
        length = self._settings.length
        max_characters = MAX_CHARACTERS_PER_TOKEN * length
        rows = []
        for entity in self._base.take(entities, "name", "type", "description").to_pylist():
            types = entity["type"].replace("|", ", ")
            description = " ".join(f"{types} {entity['description']}".split())
            name_ids = self._tokenizer.ids_mid_text(entity["name"][:max_characters])
            description_ids = self._tokenizer.ids_mid_text(description[:max_characters])
            ids = [cls, *name_ids, sep, *description_ids]
            rows.append([*ids[: length - 1], sep])
        return rows

    def _entities_in(self, batch: Batch) -> np.ndarray:
        """Returns the gold entities and, as hard negatives, their mentions' other candidates."""
        queries = _marked_mentions(batch)
        mentions = batch.layout.mentions
        if not (mentions and self._settings.hard_negatives):
            return queries.target
        query_keys = queries.row << 20 | queries.span_start
        is_query = np.isin(mentions.row << 20 | mentions.start, query_keys)
        candidates = mentions.candidates[is_query, : self._settings.hard_negatives + 1]
        return np.union1d(queries.target, candidates[candidates >= 0])


def _marked_mentions(batch: Batch) -> Targets:
    return batch.targets.where(batch.targets.offset == 0)


def train(job: Job[BlinkSettings]) -> None:
    base = KnowledgeBase(job.inputs["mentions"].parts[0])

    def build(config: ModelConfig, tokenizer: TextTokenizer) -> BiEncoder:
        return BiEncoder(config, tokenizer, base, job.settings)

    trained = pretrain(job, build, add_files=lambda _, out: reserve_for_textmill(out))
    trained.to(choose_device(job.compute, job.process_group.size))
    vectors = _entity_vectors(cast(BiEncoder, trained), len(base), job.process_group)
    if not job.process_group.is_rank_zero:
        return
    mention_counts = np.zeros(len(base), np.int64)
    for part in job.inputs["mentions"].parts_with("linked"):
        linked = part.columns("linked", "entity")["entity"].to_numpy()
        mention_counts += np.bincount(linked[linked >= 0], minlength=len(base))
    with writable_folder(job.out) as folder:
        write_entities(folder, base, np.arange(len(base)), mention_counts, vectors)


def _entity_vectors(network: BiEncoder, count: int, workers: ProcessGroup) -> np.ndarray:
    """Every worker encodes a share of each block. Only rank 0 keeps the vectors."""
    width = network.describer.model_config.width
    vectors = np.empty((count if workers.is_rank_zero else 0, width), np.float32)
    share = slice(workers.rank, None, workers.size)
    for start in range(0, count, ENTITIES_PER_BLOCK):
        entities = np.arange(start, min(count, start + ENTITIES_PER_BLOCK))
        block = np.zeros((len(entities), width), np.float32)
        block[share] = encode_rows(network.describer, network.description_rows(entities[share]))
        workers.all_reduce(block)
        if workers.is_rank_zero:
            vectors[entities] = block
    return vectors


def read_reranker(files: Mapping[str, Path], device: torch.device | None = None) -> Reranker:
    checkpoint = PretrainedCheckpoint.read(files, "blink")
    table = EntityTable(files[ENTITIES_FILE])
    tokenizer = TextTokenizer.open(files).with_special_tokens(False)
    length = read_json(files["model.json"])["length"]
    encoder = make_transformer(checkpoint.model_config).eval()
    weights = {name: checkpoint.weights[f"encoder.{name}"] for name in encoder.state_dict()}
    encoder.load_state_dict(weights)
    encoder.to(device)

    def rerank(texts: pa.Array, spans: MentionSpans, candidates: Ragged) -> np.ndarray:
        """The best candidate gets 0, so that the priors still say how likely any of them is."""
        if not len(spans.text):
            return np.zeros(0)
        strings = texts.to_pylist()
        mentions = zip(spans.text.tolist(), spans.start.tolist(), spans.end.tolist(), strict=True)
        rows = [
            _context_row(tokenizer, strings[number], start, end, length)
            for number, start, end in mentions
        ]
        contexts = encode_rows(encoder, rows).repeat(candidates.lengths, axis=0)
        scores = np.einsum("ij,ij->i", contexts, table.raw(candidates.values))
        best_scores = np.maximum.reduceat(scores, candidates.offsets[:-1])
        return scores - best_scores.repeat(candidates.lengths)

    return rerank


def _context_row(
    tokenizer: TextTokenizer, text: str, char_start: int, char_end: int, length: int
) -> list[int]:
    """Returns `[CLS] left [MASK] mention [MASK] right [SEP]`, centred as far as the text allows."""
    cls, sep, _ = tokenizer.frame
    marker = tokenizer.id("mask")
    room = length - 4
    if text[char_start - 1 : char_start] == " ":  # the space belongs to the mention's first token
        char_start -= 1
    max_characters = MAX_CHARACTERS_PER_TOKEN * room
    left = tokenizer.ids(text[max(0, char_start - max_characters) : char_start])
    mention = tokenizer.ids(text[char_start:char_end])[:room]
    right = tokenizer.ids(text[char_end : char_end + max_characters])
    spare = room - len(mention)
    left_size = min(len(left), max(spare // 2, spare - len(right)))
    left = left[len(left) - left_size :]
    right = right[: spare - left_size]
    return [cls, *left, marker, *mention, marker, *right, sep]
