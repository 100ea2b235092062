"""Finds names with a checkpoint that tags tokens, such as one for CoNLL's people and places."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from ...schemas.arrow.knowledge_tables import Mention
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ...transforms.text.linking.spans import Spans
from ..encoders.model import read_network
from ..neural.batches import Layout

WINDOW, OVERLAP, AT_ONCE = 254, 16, 16  # tokens, tokens on each side that are only context, windows


def open_tagger(checkpoint: Part) -> Callable[[pa.Array], Spans]:
    return _opened(tuple(checkpoint.files.items())).find


@lru_cache(1)
def _opened(files: tuple[tuple[str, File], ...]) -> "Tagger":
    return Tagger(Part(files=dict(files)))


class Tagger:
    def __init__(self, part: Part):
        files = {name: file.local() for name, file in part.files.items()}
        checkpoint, network, self.tokens = read_network(files, "The tagger")
        checkpoint.load_into(network)
        self.network: Any = network.eval()
        weights = checkpoint.weights
        if "classifier.weight" not in weights:
            raise TextmillError("knowledge.tagger has no classifier of tokens among its weights.")
        self.classifier = weights["classifier.weight"], weights.get("classifier.bias")
        self.has_head = checkpoint.config["model_type"] == "modernbert"
        labels = {int(id): str(label) for id, label in checkpoint.config["id2label"].items()}
        self.labels = [labels[id] for id in sorted(labels)]
        self.window = min(WINDOW, checkpoint.model_config.length - 2)

    def find(self, texts: pa.Array) -> Spans:
        """A word has the tag of its first token."""
        own = texts.to_pylist()
        ids, spans = self.tokens.encode(own)
        tags, found = self._tags(ids.values.tolist(), ids.offsets.tolist()), list[list[int]]()
        for number, text in enumerate(own):
            kind, last = None, -1
            for token in range(ids.offsets[number], ids.offsets[number + 1]):
                start, end = spans[token].tolist()
                start = end - len(text[start:end].lstrip())
                edge, _, name = self.labels[tags[token]].rpartition("-")
                pair = text[start - 1 : start + 1] if start else ""
                in_a_word = start <= last and pair.isalnum() and max(pair) < "\u2e80"
                if start == end:
                    continue
                if in_a_word or (name == kind and edge not in ("B", "S", "U")):
                    if kind:
                        found[-1][2] = end
                elif kind := None if name == "O" else name:
                    found.append([number, start, end])
                last = end
        numbers, starts, ends = np.array(found, np.int64).reshape(-1, 3).T
        return Spans.unlinked(numbers, starts, ends, Mention.NAME).apart()

    @torch.no_grad()
    def _tags(self, ids: list[int], offsets: list[int]) -> np.ndarray:
        windows, (cls, sep, pad), margin = [], self.tokens.frame, min(OVERLAP, self.window // 4)
        for first, last in pairwise(offsets):
            for start in range(first, last, step := self.window - 2 * margin):
                end = min(start + step, last)
                windows.append((max(first, start - margin), start, end, min(last, end + margin)))
        windows.sort(key=lambda window: window[3] - window[0])
        tags = np.zeros(len(ids), np.int64)
        for at in range(0, len(windows), AT_ONCE):
            some = windows[at : at + AT_ONCE]
            states = self.network.read(
                Layout.of([[cls, *ids[w[0] : w[3]], sep] for w in some], pad)
            )
            states = self.network.head.transform(states) if self.has_head else states
            best = F.linear(states, *self.classifier).argmax(dim=-1).numpy()
            for row, (low, start, end, _) in zip(best, some, strict=True):
                tags[start:end] = row[1 + start - low : 1 + end - low]
        return tags
