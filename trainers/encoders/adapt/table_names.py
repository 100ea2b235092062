"""The entities' types, which are the classes of the tags, and their names as tokens."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import pc
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.tokenizers.tokenizer import TextTokenizer

TYPES = 32  # The rarest of a table's types share the last of these classes.
MAX_NAME_TOKENS = 12
CACHED_ENTITIES = 1 << 16


class TableNames:
    def __init__(self, base: KnowledgeBase, tokenizer: TextTokenizer):
        self._base = base
        self._tokenizer = tokenizer
        self.types = _type_classes(base)  # [entity]
        self._entities_by_type = [np.flatnonzero(self.types == type) for type in range(TYPES)]
        self._names_of = lru_cache(CACHED_ENTITIES)(self._read_names)

    def draw_like(self, entity: int, rng: np.random.Generator) -> tuple[int, list[int]] | None:
        """A random entity of the same type with one of its names, unless it has none that fits."""
        entities = self._entities_by_type[self.types[entity]]
        other = int(entities[rng.integers(len(entities))])
        names = self._names_of(other)
        return (other, names[rng.integers(len(names))]) if names else None

    def _read_names(self, entity: int) -> list[list[int]]:
        names = map(_in_reading_order, filter(None, self._base.names_of(entity)))
        encoded = map(self._tokenizer.ids_mid_text, names)
        unknown = self._tokenizer.id("unk")
        return [ids for ids in encoded if 0 < len(ids) <= MAX_NAME_TOKENS and unknown not in ids]


def _in_reading_order(name: str) -> str:
    """A table may write `Lovelace, Ada` or `Cancer, Lung`."""
    parts = name.split(", ")
    return " ".join(reversed(parts)) if len(parts) == 2 else name


def _type_classes(base: KnowledgeBase) -> np.ndarray:
    """Numbers each entity's first type, from the commonest."""
    types = pa.chunked_array([chunk for block in base.blocks for chunk in block["type"].chunks])
    first_types = pc.replace_substring_regex(types.combine_chunks(), r"\|.*", "")
    codes = first_types.dictionary_encode().indices.to_numpy()
    by_frequency = np.argsort(-np.bincount(codes), kind="stable")
    return np.argsort(by_frequency)[codes].clip(max=TYPES - 1)
