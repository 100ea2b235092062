"""Unicode normalisation, which keeps spans on their text."""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal, cast

import pyarrow as pa

from ..kernels.arrays import pc

UnicodeForm = Literal["NFC", "NFKC"]

_ASCII = bytes(range(128))


def unicode_form(name: str) -> UnicodeForm | None:
    """Converts a recipe's `nfc`, `nfkc` or `none` to the name that `unicodedata` takes."""
    return None if name == "none" else cast(UnicodeForm, name.upper())


def normalised(text: bytes, form: str) -> bytes:
    """Normalises UTF-8 to NFC or NFKC.

    Nearly all text is normalised already, which its non-ASCII part alone can show: only the marks
    from U+0300 to U+0338, which start with the byte CC, combine with ASCII.
    """
    if text.isascii():
        return text
    form = cast(UnicodeForm, form)
    non_ascii = text.translate(None, _ASCII)
    if b"\xcc" not in non_ascii and unicodedata.is_normalized(form, non_ascii.decode()):
        return text
    lines = text.split(b"\n")
    if len(lines) > 1:
        return b"\n".join([normalised(line, form) for line in lines])
    return unicodedata.normalize(form, text.decode()).encode()


def normalise(texts: pa.Array, form_name: str) -> pa.Array:
    """Normalises an array of strings to the form that a recipe names."""
    form = unicode_form(form_name)
    if form is None:
        return texts
    is_non_ascii = pc.invert(pc.string_is_ascii(texts))
    changed = [unicodedata.normalize(form, text) for text in texts.filter(is_non_ascii).to_pylist()]
    return pc.replace_with_mask(texts, is_non_ascii, pa.array(changed, texts.type))


def normalised_between(text: str, edges: Sequence[int], form: str) -> tuple[str, list[int]]:
    """Normalises the pieces between ascending offsets. Returns the text and the new offsets."""
    form = cast(UnicodeForm, form)
    spans = pairwise([0, *edges, len(text)])
    pieces = [unicodedata.normalize(form, text[start:end]) for start, end in spans]
    return "".join(pieces), list(accumulate(map(len, pieces[:-1])))
