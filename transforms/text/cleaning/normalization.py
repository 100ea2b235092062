"""Unicode normalisation, which keeps spans on their text."""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

from ..kernels.arrays import pc

_ASCII = bytes(range(128))


def normalised(text: bytes, form: Any) -> bytes:
    """`form` is NFC or NFKC. Nearly all text is so already, which its non-ASCII part can show.

    Only the marks from U+0300 to U+0338, which start with the byte CC, combine with ASCII.
    """
    if text.isascii():
        return text
    rest = text.translate(None, _ASCII)
    if b"\xcc" not in rest and unicodedata.is_normalized(form, rest.decode()):
        return text
    if len(lines := text.split(b"\n")) > 1:
        return b"\n".join([normalised(line, form) for line in lines])
    return unicodedata.normalize(form, text.decode()).encode()


def normalise(texts: pa.Array, form: Any) -> pa.Array:
    """By the name that a recipe gives the form."""
    if form == "none":
        return texts
    wide = pc.invert(pc.string_is_ascii(texts))
    normal = [unicodedata.normalize(form.upper(), text) for text in texts.filter(wide).to_pylist()]
    return pc.replace_with_mask(texts, wide, pa.array(normal, texts.type))


def normalised_between(text: str, edges: Sequence[int], form: Any) -> tuple[str, list[int]]:
    """The text, and where each of the rising `edges` now is."""
    pieces = [unicodedata.normalize(form, text[a:b]) for a, b in pairwise([0, *edges, len(text)])]
    return "".join(pieces), list(accumulate(map(len, pieces[:-1])))
