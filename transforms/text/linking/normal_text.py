"""Texts in the corpus's normal form, with the way back to the characters that were given."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import regex

from ..kernels.arrays import numbers

_CLUSTER = regex.compile(r"\X")


class NormalText:
    def __init__(self, texts: Sequence[str], normalize: str):
        form: Any = normalize.upper()
        normal, self._places = list(texts), {}
        for number, text in enumerate(texts):
            if normalize != "none" and not unicodedata.is_normalized(form, text):
                clusters = list(_CLUSTER.finditer(text))
                pieces = [unicodedata.normalize(form, cluster[0]) for cluster in clusters]
                spans = np.array([cluster.span() for cluster in clusters])
                normal[number] = "".join(pieces)
                self._places[number] = spans.repeat([len(piece) for piece in pieces], axis=0)
        self.texts = pa.array(normal, pa.large_string())

    def restore(self, linked: pa.Table) -> pa.Table:
        names = "document", "char_start", "char_end"
        texts, starts, ends = (numbers(linked, name).copy() for name in names)
        for number, places in self._places.items():
            own = texts == number
            starts[own], ends[own] = places[starts[own], 0], places[ends[own] - 1, 1]
        return linked.set_column(1, names[1], [starts]).set_column(2, names[2], [ends])
