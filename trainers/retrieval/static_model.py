"""A static embedder, whose vector of a text is the mean of its tokens' rows in a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from ...transforms.text.tokenizers.tokenizer import require_unicode
from ..hub.checkpoint import WEIGHTS
from ..hub.embedder import Role, write_module_list
from ..neural.devices import to_device

TABLE = "embedding.weight"  # as sentence-transformers names it
_TOKENIZER = "tokenizer.json"
TEXTS_AT_ONCE = 4096
PASSAGE_TOKENS = 256


class StaticEmbedder:
    def __init__(self, tokenizer: Tokenizer, table: Tensor):
        self._tokenizer = tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._table = table

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "StaticEmbedder":
        return cls.from_files({name: folder / name for name in (_TOKENIZER, WEIGHTS)})

    @classmethod
    def from_files(cls, files: Mapping[str, Path]) -> "StaticEmbedder":
        return cls(Tokenizer.from_file(str(files[_TOKENIZER])), load_file(files[WEIGHTS])[TABLE])

    def write(self, folder: Path) -> None:
        """Writes a folder that sentence-transformers opens too."""
        self._tokenizer.save(str(folder / _TOKENIZER))
        save_file({TABLE: self._table.contiguous()}, folder / WEIGHTS)
        write_module_list(folder, {"StaticEmbedding": "", "Normalize": "1_Normalize"})

    def embed(self, texts: str | Sequence[str]) -> np.ndarray:
        """The vectors have length 1. That of a text without tokens is zero."""
        if isinstance(texts, str):
            return self.embed([texts])[0]
        vectors = np.empty((len(texts), self._table.shape[1]), np.float32)
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            rows = slice(start, start + TEXTS_AT_ONCE)
            vectors[rows] = mean_rows(self._table, self.token_ids(texts[rows])).numpy()
        return vectors

    def search_vectors(self, texts: Sequence[str], role: Role) -> np.ndarray:
        return self.embed(texts)

    def fullness(self, text: str) -> float:
        """It reads any length, but the mean of a longer passage would say little."""
        return len(self.token_ids([text])[0]) / PASSAGE_TOKENS

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        for text in texts:
            require_unicode(text)
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]


def mean_rows(table: Tensor, texts: Sequence[Sequence[int]]) -> Tensor:
    """[text, width], at length 1."""
    ids = torch.tensor([id for text in texts for id in text], dtype=torch.int64)
    offsets = torch.tensor([0, *map(len, texts[:-1])]).cumsum(0)
    ids, offsets = to_device(ids, table.device), to_device(offsets, table.device)
    return F.normalize(F.embedding_bag(ids, table, offsets))
