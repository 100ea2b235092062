"""Small networks and batches that need no workspace, and so neither Beam, Prefect nor Ray."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from textmill.schemas.arrow.tables import EditKind
from textmill.schemas.methods import encoders
from textmill.trainers.encoders.ernie_gram import ErnieGram
from textmill.trainers.encoders.masked_lm import MaskedLM
from textmill.trainers.encoders.spanbert import SpanBert
from textmill.trainers.encoders.t5 import T5
from textmill.trainers.neural.batches import Batch, Layout, Targets
from textmill.trainers.neural.transformer.model_config import ModelConfig
from textmill.transforms.text.kernels.arrays import Ragged

LEXICON = Ragged(np.arange(0, 121, 2), 4 + (np.arange(60)[:, None] + [0, 1]).ravel() % 60)
T5_TOKENIZER = SimpleNamespace(sentinels=[3, 2], frame=(-1, 1, 0))


def config_of(dropout, settings_class=encoders.BertSettings, **settings):
    return replace(ModelConfig.new(settings_class(length=16, **settings), 64), dropout=dropout)


def _masked_lm(**settings):
    return lambda dropout: MaskedLM(config_of(dropout, **settings))


OBJECTIVES = {
    "bert": lambda dropout: MaskedLM(config_of(dropout), next_sentence=True),
    "spanbert": lambda dropout: SpanBert(config_of(dropout)),
    "ernie-gram": lambda dropout: ErnieGram(
        config_of(dropout, positions="learned+relative"), LEXICON, encoders.ErnieGramSettings()
    ),
    "t5": lambda dropout: T5(config_of(dropout, encoders.T5Settings), T5_TOKENIZER),
    "linformer": _masked_lm(attention="linformer", projection=8, positions="sinusoidal"),
    "bigbird": _masked_lm(attention="bigbird", block=2, positions="rotary"),
}


def batch_with(spans, lengths, ids=None):
    """`spans` are (row, start, end). Their tokens stay in the input."""
    if ids is None:
        ids = np.random.default_rng(0).integers(4, 50, (len(lengths), max(lengths)))
    targets = [
        (row, slot, ids[row, slot], start, end, slot - start, EditKind.MASK, -1)
        for row, start, end in spans
        for slot in range(start, end)
    ]
    return Batch(Layout(ids, np.array(lengths)), Targets(*np.array(targets).T.copy()))


class Counting:
    """Rows of rising ids, of uneven lengths, with two tokens masked in the method's way."""

    def __init__(self, method):
        self.method = method

    def __len__(self):
        return 5

    def batch(self, rows):
        indices = np.array(rows)
        lengths = 12 + indices % 5
        starts = 2 + indices % 6
        ids = 4 + (7 * indices[:, None] + np.arange(16)) % 60
        ids[np.arange(16) >= lengths[:, None]] = 0
        spans = zip(range(len(rows)), starts, starts + 2, strict=True)
        layout, targets, labels = batch_with(spans, lengths, ids)
        if self.method in ("ernie-gram", "t5"):
            edit = EditKind.SENTINEL if self.method == "t5" else EditKind.SAMPLE
            targets = targets._replace(
                slot=targets.span_start,
                span_end=targets.span_start + 1,
                kind=np.full_like(targets.kind, edit),
                target=targets.token[::2].repeat(2) - 4,
            )
        ids[targets.row, targets.slot] = 3
        if self.method == "bert":
            layout = layout._replace(segments=ids % 2)
            labels = indices % 2
        return Batch(layout, targets, labels)
