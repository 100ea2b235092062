"""Finds names with a checkpoint that tags tokens, such as one for CoNLL's people and places."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from ...schemas.arrow.knowledge_tables import MentionKind
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ...transforms.text.linking.spans import MentionSpans
from ..encoders.masked_lm import MaskedLM
from ..encoders.model import read_network
from ..neural.batches import Layout
from .linker.opening import torch_device

MAX_WINDOW_TOKENS = 254
MAX_CONTEXT_TOKENS = 16  # on each side of a window, these are read but not tagged
BATCH_WINDOWS = 16
OPENING_PREFIXES = ("B", "S", "U")  # of the tags that start a name, in BIO, BIOES and BILOU
FIRST_CJK = "\u2e80"  # the scripts from here on put no spaces between words


def open_tagger(checkpoint: Part, device: str = "cpu") -> Callable[[pa.Array], MentionSpans]:
    return _cached_tagger(tuple(checkpoint.files.items()), device).find


@lru_cache(1)
def _cached_tagger(files: tuple[tuple[str, File], ...], device: str) -> "NameTagger":
    return NameTagger(Part(files=dict(files)), torch_device(device))


class _TaggedWindow(NamedTuple):
    """The network reads from `context_start` to `context_end`, and tags from `start` to `end`."""

    context_start: int
    start: int
    end: int
    context_end: int


class NameTagger:
    def __init__(self, part: Part, device: torch.device | None = None):
        files = {name: file.local() for name, file in part.files.items()}
        checkpoint, network, self._tokenizer = read_network(files, "The tagger")
        checkpoint.load_into(network)
        self._network = cast(MaskedLM, network.eval().to(device))
        weights = checkpoint.weights
        if "classifier.weight" not in weights:
            raise TextmillError("knowledge.tagger has no classifier of tokens among its weights.")
        self._classifier_weight = weights["classifier.weight"].to(device)
        bias = weights.get("classifier.bias")
        self._classifier_bias = None if bias is None else bias.to(device)
        self._has_head_transform = checkpoint.config["model_type"] == "modernbert"
        labels = {int(id): str(label) for id, label in checkpoint.config["id2label"].items()}
        self._labels = [labels[id] for id in sorted(labels)]
        self._window_tokens = min(MAX_WINDOW_TOKENS, checkpoint.model_config.length - 2)

    def find(self, texts: pa.Array) -> MentionSpans:
        strings = texts.to_pylist()
        ids, char_spans = self._tokenizer.encode(strings)
        offsets = ids.offsets.tolist()
        tags = self._predict_tags(ids.values.tolist(), offsets)
        rows = []
        for number, (first, stop) in enumerate(pairwise(offsets)):
            labels = [self._labels[tag] for tag in tags[first:stop]]
            names = name_spans(strings[number], char_spans[first:stop].tolist(), labels)
            rows += [(number, start, end) for start, end in names]
        text_numbers, starts, ends = np.array(rows, np.int64).reshape(-1, 3).T
        return MentionSpans.unlinked(
            text_numbers, starts, ends, MentionKind.NAME
        ).without_overlaps()

    @torch.no_grad()
    def _predict_tags(self, ids: list[int], offsets: list[int]) -> np.ndarray:
        cls, sep, pad = self._tokenizer.frame
        windows = sorted(self._windows(offsets), key=lambda w: w.context_end - w.context_start)
        tags = np.zeros(len(ids), np.int64)
        for first in range(0, len(windows), BATCH_WINDOWS):
            batch = windows[first : first + BATCH_WINDOWS]
            rows = [[cls, *ids[w.context_start : w.context_end], sep] for w in batch]
            states = self._network.read(Layout.of(rows, pad))
            if self._has_head_transform:
                states = self._network.head.transform(states)
            logits = F.linear(states, self._classifier_weight, self._classifier_bias)
            for row_tags, window in zip(logits.argmax(dim=-1).cpu().numpy(), batch, strict=True):
                context_start, start, end, _ = window
                skipped = 1 + start - context_start  # [CLS] and the context
                tags[start:end] = row_tags[skipped : skipped + end - start]
        return tags

    def _windows(self, offsets: list[int]) -> Iterator[_TaggedWindow]:
        context = min(MAX_CONTEXT_TOKENS, self._window_tokens // 4)
        stride = self._window_tokens - 2 * context
        for text_start, text_end in pairwise(offsets):
            for start in range(text_start, text_end, stride):
                end = min(start + stride, text_end)
                context_start = max(text_start, start - context)
                yield _TaggedWindow(context_start, start, end, min(text_end, end + context))


def name_spans(text: str, token_spans: list[list[int]], labels: list[str]) -> list[tuple[int, int]]:
    """Joins tagged tokens into the character spans of names. A word has its first token's tag."""
    names: list[tuple[int, int]] = []
    open_type = None  # of the name that the last token was in
    previous_end = -1
    for (start, end), label in zip(token_spans, labels, strict=True):
        start = end - len(text[start:end].lstrip())
        if start == end:
            continue
        prefix, _, entity_type = label.rpartition("-")
        boundary = text[start - 1 : start + 1] if start else ""
        continues_word = start <= previous_end and boundary.isalnum() and max(boundary) < FIRST_CJK
        continues_name = entity_type == open_type and prefix not in OPENING_PREFIXES
        if continues_word or continues_name:
            if open_type:
                names[-1] = (names[-1][0], end)
        else:
            open_type = None if entity_type == "O" else entity_type
            if open_type:
                names.append((start, end))
        previous_end = end
    return names
