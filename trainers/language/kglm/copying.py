"""The tokens that a `kglm` can copy from an entity's name and aliases."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.tokenizers.tokenizer import TextTokenizer

MAX_ALIASES = 16
MAX_COPY_CANDIDATES = 32

# How well a token continues a mention. The network learns a bias for each of these.
ELSEWHERE_IN_A_NAME = 0
NEXT_AT_TEXT_START = 1  # it comes next in a name that has no space before it
NEXT_IN_ALIAS = 2
NEXT_IN_MAIN_NAME = 3

# The bits of a mention's status. The network learns a bias for each combination.
NAME_ENDS = 1
NAME_CONTINUES = 2

TokenIds = tuple[int, ...]


class CopyCandidates(NamedTuple):
    """The tokens of an entity's names, given the tokens of a mention of it so far."""

    tokens: list[int]
    matches: list[int]  # for each token, how well it continues the mention
    status: int


class EntityNames:
    def __init__(self, base: KnowledgeBase, tokenizer: TextTokenizer):
        self._base = base
        self._tokenizer = tokenizer
        self.copy_candidates = lru_cache(1 << 18)(self._copy_candidates)
        self._spellings = lru_cache(1 << 18)(self._tokenize_names)

    def _tokenize_names(self, entity: int) -> dict[TokenIds, int]:
        """Returns each spelling, with the match that the next of its tokens would be."""
        [row] = self._base.take(np.array([entity]), "name", "aliases").to_pylist()
        names = [row["name"], *row["aliases"][:MAX_ALIASES]]
        tokenize = self._tokenizer.ids
        spellings = {tuple(tokenize(name)): NEXT_AT_TEXT_START for name in names}
        spellings |= {tuple(tokenize(f" {name}")): NEXT_IN_ALIAS for name in names}
        spellings[tuple(tokenize(f" {row['name']}"))] = NEXT_IN_MAIN_NAME
        return spellings

    def _copy_candidates(self, entity: int, prefix: TokenIds) -> CopyCandidates:
        spellings = self._spellings(entity)
        matches = {token: ELSEWHERE_IN_A_NAME for spelling in spellings for token in spelling}
        status = NAME_ENDS if prefix in spellings else 0
        for spelling, match in spellings.items():
            if len(spelling) > len(prefix) and spelling[: len(prefix)] == prefix:
                next_token = spelling[len(prefix)]
                matches[next_token] = max(match, matches[next_token])
                status |= NAME_CONTINUES
        best = sorted(matches, key=lambda token: -matches[token])[:MAX_COPY_CANDIDATES]
        return CopyCandidates(best, [matches[token] for token in best], status)
