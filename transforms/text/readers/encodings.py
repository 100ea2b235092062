"""Which encoding a file is in. It is UTF-8, or else chardet says what it is."""

import codecs
import re
from contextlib import suppress

SURE = 0.5  # of chardet's confidence
WESTERN = "windows-1252"
WESTERN_PRIOR = 1.05  # it wins a tie with its near twins, being by far the commonest
# As in browsers, pages that declare the first two are Windows-1252.
_NEVER = ["ascii", "iso8859-1", "utf-7"]
_DECLARATION = re.compile(rb"(?i)<(?:meta|\?xml)[^<>]*>")
_LONG_ASCII = re.compile(rb"([\1-\x7f]{100})[\1-\x7f]+([\1-\x7f]{100})")


def is_text(data: bytes) -> bool:
    if b"\0" in data:
        return False
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def detect_encoding(data: bytes) -> str:
    """Where there is doubt this says UTF-8, and the records that are not then name the setting."""
    if b"\0" not in data and _is_utf8(data):
        return "utf-8"
    if data.startswith("\ufeff".encode("gb18030")):  # the one mark that chardet does not know
        return "gb18030"
    name, confidence = _detect(data)
    return name if confidence >= SURE or name == WESTERN else "utf-8"


def why_not_text(record: bytes) -> str:
    if b"\0" in record:
        return "this is not text: it has a NUL byte."
    return "this is not valid in the file's encoding, which is UTF-8 unless it is marked or set."


def encoding_advice(record: bytes) -> str:
    if b"\0" in record:
        return f"{why_not_text(record)} Remove it, or set corpus.encoding if the file is UTF-16."
    return f"{why_not_text(record)} Set corpus.encoding, perhaps to {_detect(record)[0]}."


def _is_utf8(data: bytes) -> bool:
    """A few damaged bytes cost their records. chardet would misread the whole file for them."""
    with suppress(UnicodeDecodeError):
        codecs.utf_8_decode(data)  # which lets it end within a character
        return True
    text = data.decode(errors="ignore")
    valid, invalid = len(text) - len(text.encode("ascii", "ignore")), len(data) - len(text.encode())
    return valid > 2 * invalid


def _detect(data: bytes) -> tuple[str, float]:
    import chardet

    if b"\0" not in data:  # it reads only the start, which long runs of ASCII would fill
        data = b"".join(_DECLARATION.findall(data, 0, 4096)) + _LONG_ASCII.sub(rb"\1\2", data)
    guesses = chardet.detect_all(data, ignore_threshold=True, exclude_encodings=_NEVER)
    ranked = [((guess["encoding"] or "utf-8").lower(), guess["confidence"]) for guess in guesses]
    return max(ranked, key=lambda guess: guess[1] * (WESTERN_PRIOR if guess[0] == WESTERN else 1))
