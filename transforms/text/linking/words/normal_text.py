"""Normalises texts as the corpus was, and maps spans back to the original characters."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import regex

from .....schemas.errors import TextmillError
from ...cleaning.normalization import unicode_form
from ...kernels.arrays import numbers
from ..spans import MentionSpans

_GRAPHEME = regex.compile(r"\X")


class NormalizedTexts:
    def __init__(self, texts: Sequence[str], normalize: str):
        # For each text that changed, the original span of every new character, as [character, 2].
        self._original_spans: dict[int, np.ndarray] = {}
        normalized = list(texts)
        form = unicode_form(normalize)
        for index, text in enumerate(texts):
            if form is None or unicodedata.is_normalized(form, text):
                continue
            graphemes = list(_GRAPHEME.finditer(text))
            pieces = [unicodedata.normalize(form, grapheme[0]) for grapheme in graphemes]
            spans = np.array([grapheme.span() for grapheme in graphemes])
            normalized[index] = "".join(pieces)
            self._original_spans[index] = spans.repeat([len(piece) for piece in pieces], axis=0)
        try:
            self.texts = pa.array(normalized, pa.large_string())
        except UnicodeError:
            raise TextmillError("The text is not valid Unicode. Check its encoding.") from None

    def moved(self, spans: MentionSpans) -> MentionSpans:
        """Maps spans of the original texts to the normalised ones."""
        starts, ends = spans.start.copy(), spans.end.copy()
        for index, originals in self._original_spans.items():
            rows = spans.text == index
            starts[rows] = np.searchsorted(originals[:, 1], starts[rows], "right")
            ends[rows] = np.searchsorted(originals[:, 0], ends[rows])
        return spans._replace(start=starts, end=ends)

    def restore_offsets(self, linked: pa.Table) -> pa.Table:
        documents = numbers(linked, "document")
        starts = numbers(linked, "char_start").copy()
        ends = numbers(linked, "char_end").copy()
        for index, spans in self._original_spans.items():
            rows = documents == index
            starts[rows] = spans[starts[rows], 0]
            ends[rows] = spans[ends[rows] - 1, 1]
        return linked.set_column(1, "char_start", [starts]).set_column(2, "char_end", [ends])
