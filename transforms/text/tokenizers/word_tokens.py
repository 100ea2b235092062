"""A vocabulary of whole words as a tokenizer, so that language models read either alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from ..cleaning.normalization import normalise
from ..kernels.arrays import Ragged, pc
from ..kernels.characters import characters_before
from ..kernels.string_index import StringIndex
from ..words.lines import UNKNOWN_WORD
from ..words.orthography import OPTIONAL
from ..words.splitter import LINE_END, Splitter, find_words, words_at
from .tokenizer import WORDS, TextTokenizer, require_unicode

END = 0
UNKNOWN = 1
END_TOKEN = "</s>"
# A word of the text that looks like <s> or </s> is stored with one more backslash.
_LOOKALIKE = r"(\\*</?s>)$"
_UNICODE_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
_FINAL_SIGMA = r"(?<=\p{Cased})Σ(?!\p{Cased})"  # `tokenizers` lower-cases it wrongly.


class WordTokenizer(TextTokenizer):
    """One token for each word, and `END` between two lines. Blank lines are skipped."""

    def __init__(self, backend: Tokenizer, config: Mapping[str, Any]):
        super().__init__(backend, config)
        self._settings = config[WORDS]
        self._splitter = Splitter.read(self._settings)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {WORDS: self._settings}

    def tokens_to_keep(self, documents: Ragged) -> np.ndarray:
        """Drops each `END` that repeats another, or lacks a word on one side in its document."""
        ends = np.flatnonzero(documents.values == END)
        document_of_end = np.searchsorted(documents.offsets, ends, "right") - 1
        words_before_end = ends - np.arange(len(ends))
        words_before_document = documents.offsets - np.searchsorted(ends, documents.offsets)

        follows_word = np.diff(words_before_end, prepend=-1) > 0
        has_word_before = words_before_document[document_of_end] < words_before_end
        has_word_after = words_before_end < words_before_document[document_of_end + 1]
        keep = np.ones(len(documents.values), np.bool_)
        keep[ends] = follows_word & has_word_before & has_word_after
        return keep

    def spell(self, ids: Sequence[int]) -> str:
        spellings = self._words.take(np.asarray(ids, np.int64))
        unescaped = pc.replace_substring_regex(spellings, rf"^\\(\\*{UNKNOWN_WORD})$", r"\1")
        words = unescaped.to_pylist()
        return "".join(word if word == LINE_END else f" {word}" for word in words)

    def ids(self, text: str) -> list[int]:
        require_unicode(text)
        normalized = normalise(pa.array([text], pa.large_string()), self._settings["normalize"])
        encoded, _ = self.encode(normalized.to_pylist())
        return encoded.values[self.tokens_to_keep(encoded)].tolist()

    def encode(self, texts: Sequence[str]) -> tuple[Ragged, np.ndarray]:
        data = Ragged.of(pa.array(texts, pa.large_string()))
        byte_starts, byte_ends = find_words(data, self._splitter)
        words = words_at(
            data, byte_starts, byte_ends, self._splitter.orthography, self._settings["lowercase"]
        )
        ids = self._index.positions(words, missing=UNKNOWN).astype(np.uint32)
        encoded = Ragged(np.searchsorted(byte_starts, data.offsets), ids)

        char_at_byte = characters_before(data)
        text_starts = char_at_byte[data.offsets[:-1]].repeat(encoded.lengths)
        char_starts = char_at_byte[byte_starts] - text_starts
        char_ends = char_at_byte[byte_ends] - text_starts
        return encoded, np.stack([char_starts, char_ends], axis=1)

    @cached_property
    def _words(self) -> pa.Array:
        names = [LINE_END, *map(self.tokenizer.id_to_token, range(END + 1, len(self)))]
        return pc.replace_substring_regex(pa.array(names), rf"^\\{_LOOKALIKE}", r"\1")

    @cached_property
    def _index(self) -> StringIndex:
        return StringIndex(self._words)


def word_tokenizer(
    words: pa.Array, splitter: Splitter, lowercase: bool, form: str
) -> tuple[str, str]:
    """Returns the texts of `tokenizer.json` and of its config.

    Other tools get the same ids from the first, except that they lack segmenters and line ends.
    """
    backend = Tokenizer(models.WordLevel({END_TOKEN: END, UNKNOWN_WORD: UNKNOWN}, UNKNOWN_WORD))
    backend.add_special_tokens([END_TOKEN, UNKNOWN_WORD])
    backend.normalizer = _normalizer(splitter, lowercase, form)
    backend.pre_tokenizer = _pre_tokenizer(splitter)
    backend.post_processor = processors.TemplateProcessing(
        single=[END_TOKEN, "$A"], pair=[END_TOKEN, "$A", "$B"], special_tokens=[(END_TOKEN, END)]
    )
    words = words.filter(pc.not_equal(words, UNKNOWN_WORD))
    tokens = pc.replace_substring_regex(words, f"^{_LOOKALIKE}", r"\\\1").to_pylist()
    fields = orjson.loads(backend.to_str())
    fields["model"]["vocab"] |= {token: id for id, token in enumerate(tokens, UNKNOWN + 1)}
    config = {WORDS: asdict(splitter) | {"lowercase": lowercase, "normalize": form}}
    return orjson.dumps(fields).decode(), orjson.dumps(config).decode()


def _normalizer(splitter: Splitter, lowercase: bool, form: str) -> normalizers.Normalizer:
    steps: list[normalizers.Normalizer] = []
    if form != "none":
        steps.append(getattr(normalizers, form.upper())())
    steps.append(normalizers.Replace(Regex(OPTIONAL), ""))
    if lowercase:
        for capital, small in splitter.orthography.special_capitals.items():
            steps.append(normalizers.Replace(capital, small))
        steps.append(normalizers.Replace(Regex(_FINAL_SIGMA), "ς"))
        steps.append(normalizers.Lowercase())
    return normalizers.Sequence(steps)


def _pre_tokenizer(splitter: Splitter) -> pre_tokenizers.PreTokenizer:
    steps: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.WhitespaceSplit()]
    if splitter.split != "whitespace":
        with suppress(Exception):  # A user's pattern may need syntax that `tokenizers` lacks.
            pattern = Regex(_UNICODE_WORD if splitter.split == "unicode" else splitter.split)
            steps.append(pre_tokenizers.Split(pattern, "removed", invert=True))
    return pre_tokenizers.Sequence(steps)
