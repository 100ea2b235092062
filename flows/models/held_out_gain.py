"""Measures a new version against what it started from, or a plain baseline, on held-out text."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.config.settings import Words
from ...schemas.plugins import is_reference
from ...schemas.workspace.artifacts import Manifest
from ...trainers.gate.gains import HeldOutGain, PairedLosses, held_out_gain
from ..gate import held_out
from ..graph.nodes import INIT, Node
from ..report.task_formatting import Metrics
from .policy import ModelInputs

SAMPLE_CHARACTERS = 1 << 17


class HeldOutComparison:
    """A version that a refresh has continued is compared with the plain baseline.

    The gate already compares it with its parent, from which it seldom differs much.
    """

    def __init__(self, node: Node, inputs: ModelInputs, folder: Path, seen: Manifest):
        self._node = node
        self._inputs = inputs
        self._folder = folder
        self._seen = seen
        self._start: str | None = None if inputs.replay else getattr(node.model, "init", None)

    def measure(self, metrics: Metrics, words: Words) -> HeldOutGain | None:
        """Returns None if too little is held out, or if the method has no such measure."""
        node = self._node
        if "blocks" in metrics.get("whole_words", {}):
            return self._of_encoder(metrics)
        if node.has_vectors and node.has_words:
            return self._of_vectors(words)
        # The user's own language model need not be one that textmill can open.
        if node.method.kind == "language" and not is_reference(node.model.method_name):
            return self._of_language_model()
        return None

    def _of_encoder(self, metrics: Metrics) -> HeldOutGain:
        """The trainer has scored the same blocks before and after, so no network is run again."""
        blocks = metrics["whole_words"]["blocks"]
        # With words that it has yet to learn, the start would be easy to beat.
        counters = self._inputs.manifests["tokenizer"].counters
        has_new_words = counters.get("added_words") or counters.get("added_name_words")
        start = metrics.get("before") if self._start and not has_new_words else None
        losses = PairedLosses(
            model=np.array(blocks["mlm"]),
            reference=np.array(start["blocks"]["mlm"] if start else blocks["frequency"]),
            sizes=np.array(blocks["tokens"]),
            unit="blocks",
        )
        return held_out_gain(losses, "start" if start else "frequencies", "masked-LM loss")

    def _of_vectors(self, words: Words) -> HeldOutGain | None:
        from ...trainers.gate.vectors import paired_context_errors

        passages = self._passages()
        texts = passages["text"].to_pylist()
        losses = paired_context_errors(self._folder, self._start, texts, words)
        if not losses:
            return None
        by_document = losses.by_document(passages["hash"].to_pylist())
        return held_out_gain(by_document, "start" if self._start else "chance", "context error")

    def _of_language_model(self) -> HeldOutGain | None:
        from ...trainers.gate.language import paired_bits

        manifests = self._inputs.manifests
        start = manifests[INIT] if self._start else None
        passages = self._passages()
        texts = passages["text"].to_pylist()
        losses = paired_bits(self._folder, start, texts, manifests["shards"].parts)
        if not losses:
            return None
        by_document = losses.by_document(passages["hash"].to_pylist()[: len(losses.sizes)])
        return held_out_gain(by_document, "start" if start else "unigram", "bits per byte")

    def _passages(self) -> pa.Table:
        documents = self._inputs.documents
        sample = held_out.sample_texts(documents.parts if documents else [], SAMPLE_CHARACTERS)
        return held_out.unseen_texts(sample, [self._seen])
