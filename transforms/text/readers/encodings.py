"""Detects a file's encoding. Whatever is not UTF-8 is left to chardet."""

import codecs
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from ..kernels.arrays import Ragged

MIN_CONFIDENCE = 0.5
WESTERN = "windows-1252"
WESTERN_PRIOR = 1.05  # It wins a tie with similar encodings, because it is by far the commonest.
# As in browsers, pages that declare either of the first two are read as Windows-1252.
_EXCLUDED_ENCODINGS = ["ascii", "iso8859-1", "utf-7"]
_DECLARATION = re.compile(rb"(?i)<(?:meta|\?xml)[^<>]*>")
_LONG_ASCII = re.compile(rb"([\1-\x7f]{100})[\1-\x7f]+([\1-\x7f]{100})")


def is_text(data: bytes) -> bool:
    if b"\0" in data:
        return False
    if data.isascii():
        return True
    one_row = Ragged(np.array([0, len(data)]), np.frombuffer(data, np.uint8))
    try:
        one_row.as_strings().validate(full=True)  # Unlike decoding, this copies nothing.
    except pa.ArrowInvalid:
        return False
    return True


def first_invalid_line(data: bytes) -> tuple[int, bytes]:
    """The index and content of the first line that is not text. There must be one."""
    lines = enumerate(data.split(b"\n"))
    return next((index, line) for index, line in lines if not is_text(line))


def detect_encoding(data: bytes) -> str:
    """Falls back to UTF-8 when in doubt. Records that do not decode then point to the setting."""
    if b"\0" not in data and _is_mostly_utf8(data):
        return "utf-8"
    if data.startswith("\ufeff".encode("gb18030")):  # chardet knows every other byte-order mark.
        return "gb18030"
    name, confidence = _best_guess(data)
    return name if confidence >= MIN_CONFIDENCE or name == WESTERN else "utf-8"


def decoded(data: bytes, declared: str | None) -> str:
    """Decodes a message or a page, whose headers may name no encoding or a wrong one."""
    with suppress(LookupError, UnicodeError):
        if declared and codecs.lookup(declared).name not in _EXCLUDED_ENCODINGS:
            return data.decode(declared)
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.replace(b"\0", b"")  # A stray one would make it look like UTF-16.
    return data.decode(detect_encoding(data), errors="replace")


def why_not_text(record: bytes) -> str:
    if b"\0" in record:
        return "this is not text: it has a NUL byte."
    return "this is not valid in the file's encoding, which is UTF-8 unless it is marked or set."


def encoding_advice(record: bytes) -> str:
    if b"\0" in record:
        return f"{why_not_text(record)} Remove it, or set corpus.encoding if the file is UTF-16."
    name, _ = _best_guess(record)
    return f"{why_not_text(record)} Set corpus.encoding, perhaps to {name}."


def _is_mostly_utf8(data: bytes) -> bool:
    """Tolerates a few damaged bytes, for which chardet would misread the whole file."""
    with suppress(UnicodeDecodeError):
        codecs.utf_8_decode(data)  # Unlike `decode`, this lets the data end within a character.
        return True
    text = data.decode(errors="ignore")
    non_ascii_characters = len(text) - len(text.encode("ascii", "ignore"))
    invalid_bytes = len(data) - len(text.encode())
    return non_ascii_characters > 2 * invalid_bytes


def _best_guess(data: bytes) -> tuple[str, float]:
    """The likeliest encoding, and chardet's confidence in it."""
    import chardet

    def score(guess: tuple[str, float]) -> float:
        name, confidence = guess
        return confidence * WESTERN_PRIOR if name == WESTERN else confidence

    if b"\0" not in data:  # chardet reads only the start, which long runs of ASCII would fill.
        data = b"".join(_DECLARATION.findall(data, 0, 4096)) + _LONG_ASCII.sub(rb"\1\2", data)
    results = chardet.detect_all(data, ignore_threshold=True, exclude_encodings=_EXCLUDED_ENCODINGS)
    guesses = [((guess["encoding"] or "utf-8").lower(), guess["confidence"]) for guess in results]
    return max(guesses, key=score)
