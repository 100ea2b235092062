"""The `tokenizer` stage of a language model that reads whole words."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from ...schemas.config.settings import Normalization, Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import pc
from ..text.tokenizers.tokenizer import FILES
from ..text.tokenizers.word_tokens import UNKNOWN, word_tokenizer
from ..text.words.lines import UNKNOWN_WORD, spellings_of
from ..text.words.splitter import Splitter


class ListWords(StageTransform):
    """The output of `CountWords` in. Out, one part with `tokenizer.json` and its configuration."""

    name = "tokenizer"

    def __init__(self, words: Words, store: Store, text: Normalization | None = None):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.settings = Splitter.of(words), words.lowercase, (text or Normalization()).normalize

    def expand(self, input_or_inputs: Any) -> Any:
        return (
            input_or_inputs
            | "Spellings" >> beam.Map(Part.only, "spellings")
            | "List" >> self.each(list_words, *self.settings)
        )


def list_words(
    vocabulary: Part, how: Splitter, lowercase: bool, normalize: str, out: PartWriter
) -> Iterator[Part]:
    words = spellings_of(vocabulary)
    tokenizer, config = word_tokenizer(words, how, lowercase, normalize)
    size = UNKNOWN + 1 + len(words) - (pc.index(words, UNKNOWN_WORD).as_py() >= 0)
    yield Part().holding(
        out.text(FILES[0], tokenizer) | out.text(FILES[1], config), vocabulary=size
    )
