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
from ..masking.mention_offsets import characters_before
from ..words.lines import UNKNOWN_WORD
from ..words.orthography import OPTIONAL
from ..words.splitter import LINE_END, Splitter, find_words, words_at
from .tokenizer import WORDS, TextTokenizer, require_unicode

END, UNKNOWN = 0, 1
END_NAME = "</s>"
# A word of the text that looks like one of a sentence's ends is named with one more backslash.
_LOOKALIKE = r"(\\*</?s>)$"
_UNICODE_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
_FINAL_SIGMA = r"(?<=\p{Cased})Σ(?!\p{Cased})"  # which the library's lower case lacks


class WordTokenizer(TextTokenizer):
    """`END` stands between two lines. Blank lines count for nothing."""

    def __init__(self, tokenizer: Tokenizer, config: Mapping[str, Any]):
        super().__init__(tokenizer, config)
        self._how = config[WORDS]
        self._splitter = Splitter.read(self._how)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {WORDS: self._how}

    def tidy(self, documents: Ragged) -> np.ndarray:
        ends = np.flatnonzero(documents.values == END)
        words, edges = ends - np.arange(len(ends)), documents.offsets  # those before each
        home = np.searchsorted(edges, ends, "right") - 1
        words_at_edges = edges - np.searchsorted(ends, edges)
        kept = np.ones(len(documents.values), np.bool_)
        kept[ends] = np.diff(words, prepend=-1) > 0
        kept[ends] &= (words_at_edges[home] < words) & (words < words_at_edges[home + 1])
        return kept

    def spell(self, ids: Sequence[int]) -> str:
        spellings = self._words.take(np.asarray(ids, np.int64))
        unescaped = pc.replace_substring_regex(spellings, rf"^\\(\\*{UNKNOWN_WORD})$", r"\1")
        words = unescaped.to_pylist()
        return "".join(word if word == LINE_END else f" {word}" for word in words)

    def ids(self, text: str) -> list[int]:
        require_unicode(text)
        normal = normalise(pa.array([text], pa.large_string()), self._how["normalize"])
        encoded = self.encode(normal.to_pylist())[0]
        return encoded.values[self.tidy(encoded)].tolist()

    def encode(self, texts: Sequence[str]) -> tuple[Ragged, np.ndarray]:
        data = Ragged.of(pa.array(texts, pa.large_string()))
        starts, ends = find_words(data, self._splitter)
        orthography, lowercase = self._splitter.orthography, self._how["lowercase"]
        words = words_at(data, starts, ends, orthography, lowercase).to_pylist()
        ids = np.array([self._ids.get(word, UNKNOWN) for word in words], np.uint32)
        encoded = Ragged(np.searchsorted(starts, data.offsets), ids)
        before = characters_before(data)
        firsts = before[data.offsets[:-1]].repeat(encoded.lengths)
        return encoded, np.stack([before[starts] - firsts, before[ends] - firsts], axis=1)

    @cached_property
    def _words(self) -> pa.Array:
        names = [LINE_END, *map(self.tokenizer.id_to_token, range(END + 1, len(self)))]
        return pc.replace_substring_regex(pa.array(names), rf"^\\{_LOOKALIKE}", r"\1")

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: id for id, word in enumerate(self._words.to_pylist())}


def word_tokenizer(words: pa.Array, how: Splitter, lowercase: bool, form: str) -> tuple[str, str]:
    """The texts of its two files. For other tools, the first has all but segmenters and lines."""
    tokenizer = Tokenizer(models.WordLevel({END_NAME: END, UNKNOWN_WORD: UNKNOWN}, UNKNOWN_WORD))
    tokenizer.add_special_tokens([END_NAME, UNKNOWN_WORD])
    steps: Any = [getattr(normalizers, form.upper())()] if form != "none" else []
    steps.append(normalizers.Replace(Regex(OPTIONAL), ""))
    if lowercase:
        steps += [normalizers.Replace(*pair) for pair in how.orthography.special_capitals.items()]
        steps += [normalizers.Replace(Regex(_FINAL_SIGMA), "ς"), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(steps)
    steps = [pre_tokenizers.WhitespaceSplit()]
    if how.split != "whitespace":
        with suppress(Exception):  # a pattern in a dialect that the library lacks
            pattern = Regex(_UNICODE_WORD if how.split == "unicode" else how.split)
            steps.append(pre_tokenizers.Split(pattern, "removed", invert=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(
        [END_NAME, "$A"], [END_NAME, "$A", "$B"], [(END_NAME, END)]
    )
    words = words.filter(pc.not_equal(words, UNKNOWN_WORD))
    names = pc.replace_substring_regex(words, f"^{_LOOKALIKE}", r"\\\1").to_pylist()
    fields = orjson.loads(tokenizer.to_str())
    fields["model"]["vocab"] |= {name: id for id, name in enumerate(names, UNKNOWN + 1)}
    config = {WORDS: asdict(how) | {"lowercase": lowercase, "normalize": form}}
    return orjson.dumps(fields).decode(), orjson.dumps(config).decode()
