"""The `tokenizer` stage of a language model that reads whole words."""

from collections.abc import Iterator

import apache_beam as beam

from ...schemas.config.settings import Normalization, Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import pc
from ..text.tokenizers.tokenizer import FILES
from ..text.tokenizers.word_tokens import UNKNOWN, word_tokenizer
from ..text.words.lines import UNKNOWN_WORD, spellings_of
from ..text.words.splitter import Splitter


class ListWords(StageTransform):
    """Takes the output of `CountWords`. Gives one part with `tokenizer.json` and its config."""

    name = "tokenizer"

    def __init__(self, words: Words, store: Store, text: Normalization | None = None):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.splitter = Splitter.of(words)
        self.lowercase = words.lowercase
        self.normalize = (text or Normalization()).normalize

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        return (
            input_or_inputs
            | "Spellings" >> beam.Map(Part.only, "spellings")
            | "List" >> self.each(list_words, self.splitter, self.lowercase, self.normalize)
        )


def list_words(
    vocabulary: Part, splitter: Splitter, lowercase: bool, normalize: str, out: PartWriter
) -> Iterator[Part]:
    words = spellings_of(vocabulary)
    tokenizer_json, config_json = word_tokenizer(words, splitter, lowercase, normalize)
    tokenizer_file, config_file = FILES
    files = out.text(tokenizer_file, tokenizer_json) | out.text(config_file, config_json)
    size = UNKNOWN + 1 + len(words)  # the special tokens come first, and `UNKNOWN` is their last
    if pc.index(words, UNKNOWN_WORD).as_py() >= 0:
        size -= 1
    yield Part().with_files(files, vocabulary=size)
