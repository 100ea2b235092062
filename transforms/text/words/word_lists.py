"""Users' dictionaries and stop lists."""

import re
import unicodedata

import pyarrow as pa

from ....schemas.config.settings import Words
from ....schemas.errors import TextmillError
from ....schemas.storage.paths import locate
from ..readers.decoding import read_lines
from .lines import escaped
from .orthography import Orthography

# In dictionaries for jieba and MeCab, a frequency and tags follow the word.
_ENTRY = re.compile(r".[^\s,]*")


def read_words(paths: list[str], key: str) -> list[str]:
    """The first word of each line, in each form that text may be normalised to."""
    words = set()
    for path in paths:
        if not locate(path).is_file():
            raise TextmillError(f"{path}: no such file. words.{key} names files of words.")
        for _, line in read_lines(path):
            entry = _ENTRY.match(line.strip())
            if entry and not line.startswith("# "):
                words.add(entry[0])
    forms = {unicodedata.normalize(form, word) for word in words for form in ("NFC", "NFKC")}
    return sorted(words | forms)


def stop_words(settings: Words) -> list[str]:
    listed = read_words(settings.stop_words, "stop_words")
    orthography = Orthography.of(settings.language)
    words = [orthography.spell(word, settings.lowercase) for word in listed]
    return escaped(pa.array(words, pa.large_string())).to_pylist()
