"""Which encoding a file is in. A guess is acted on only where it leaves little doubt."""

import codecs
import re
from contextlib import suppress

SURE = 0.5  # of chardet's confidence, which only the encodings of many bytes a character reach
CLOSE = 0.8  # of the best confidence. Windows-1252 is by far the commonest of its near twins.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
    "\ufeff".encode("gb18030"): "gb18030",
}
_DECLARED = re.compile(
    rb"""(?is)\s*(?:<\?xml[^>]*encoding|<.{,2048}?<meta[^>]*charset)\s*=\s*["']?([\w-]+)"""
)
# As in browsers, these names stand for their supersets.
_WIDER = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "gbk": "gb18030"}
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x19\ufffd]")
_WESTERN = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüßœÀÁÄÅÆÇÈÉÊÍÎÑÓÔÖØÚÜ‘’“”„–—…•€£§©®™°±·×«»¿¡ºªµ\xa0")
_WESTERN |= set("²³¹¼½¾´÷¢¥‚‹›‰†\xadÂÃÕÇŒÿ")


def is_text(data: bytes) -> bool:
    if b"\0" in data:
        return False
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def declared_encoding(start: bytes) -> str | None:
    """By a byte-order mark or a page's own word. Pages that were saved again are often wrong."""
    if marked := next((_MARKS[mark] for mark in _MARKS if start.startswith(mark)), None):
        return marked
    if (declared := _DECLARED.match(start[:4096])) and not _is_mostly_utf8(start):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(declared[1].decode()).name
            return _WIDER.get(name, name) if "<a".encode(name) == b"<a" else None
    return None


def guess_encoding(block: bytes) -> str:
    """Where it is unclear this says UTF-8, and the records that are not then name the setting."""
    if b"\0" not in block and _is_mostly_utf8(block):
        return "utf-8"
    guesses = _guesses(block)
    if guesses[0][1] >= SURE and not _NOT_TEXT.search(block.decode(guesses[0][0], "replace")[:-2]):
        return guesses[0][0]
    western = block.decode("cp1252", "replace")
    close = (name for name, confidence in guesses if confidence >= CLOSE * guesses[0][1])
    plausible = b"\0" not in block and _WESTERN.issuperset(re.findall("[^\0-\x7f]", western))
    if plausible and any(block.decode(name, "replace") == western for name in close):
        return "windows-1252"
    return "utf-8"


def why_not_text(record: bytes) -> str:
    if b"\0" in record:
        return "this is not text: it has a NUL byte."
    return "this is not valid in the file's encoding, which is UTF-8 unless it is marked or set."


def encoding_advice(record: bytes) -> str:
    if b"\0" in record:
        return f"{why_not_text(record)} Remove it, or set corpus.encoding if the file is UTF-16."
    guess, confidence = _guesses(record)[0]
    usual = ["windows-1252", "gb18030"]
    likely = dict.fromkeys([guess, *usual] if confidence >= SURE else [*usual, guess])
    likely.pop("utf-8", None)
    return f"{why_not_text(record)} Set corpus.encoding, perhaps to {' or '.join(likely)}."


def _is_mostly_utf8(block: bytes) -> bool:
    """A few damaged bytes do not make another encoding. The block may end within a character."""
    with suppress(UnicodeDecodeError):
        codecs.utf_8_decode(block)
        return True
    text = codecs.utf_8_decode(block, "surrogateescape")[0]
    invalid = len(re.findall("[\udc80-\udcff]", text))
    return len(re.findall("[^\0-\x7f]", text)) > 2 * invalid


def _guesses(data: bytes) -> list[tuple[str, float]]:
    import chardet

    found = None if b"\0" in data else re.search(rb"[\x80-\xff]", data)
    start = max(0, found.start() - 100) if found else 0
    guesses = chardet.detect_all(data[start : start + 100_000], ignore_threshold=True)
    return [((guess["encoding"] or "utf-8").lower(), guess["confidence"]) for guess in guesses]
