"""The embeddings that added words start from."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...vectors.model import WordVectors

RIDGE = 1.0
MIN_SHARED_WORDS_PER_DIMENSION = 20  # With fewer, neither the vectors nor the map are any good.
MIN_TELLING_LETTERS = 4  # Shorter words, such as `of` and `II`, say little about a name.


def mapped_embeddings(
    embeddings: Tensor, first_new_id: int, tokenizer: TextTokenizer, vectors: WordVectors
) -> Tensor:
    """Starts the new tokens that are words of `vectors` from those (after Poerner et al. 2020).

    The words that both vocabularies have give a linear map from the vectors to the embeddings.
    """
    words = {id: word for id, word in _words_by_id(tokenizer).items() if word in vectors}
    ids = torch.tensor(list(words), dtype=torch.int64)
    is_new = ids >= first_new_id
    if (~is_new).sum() < MIN_SHARED_WORDS_PER_DIMENSION * vectors.vectors.shape[1]:
        return embeddings

    sources = torch.from_numpy(np.stack([vectors[word] for word in words.values()]))
    sources = F.normalize(sources.float() - sources.float().mean(dim=0))
    sources -= sources[~is_new].mean(dim=0)
    known = embeddings[ids[~is_new]]
    centre = known.mean(dim=0)
    mapping = _ridge_regression(sources[~is_new], known - centre)
    rows = _as_far_out_as(known, directions=sources[is_new] @ mapping)
    return embeddings.index_copy(0, ids[is_new], rows)


def embeddings_from_names(
    embeddings: Tensor, is_unknown: np.ndarray, tokenizer: TextTokenizer, base: KnowledgeBase
) -> Tensor:
    """Starts each unknown token as the mean of the known words in the names of its entities.

    A word that only a table has, such as an acronym, thus starts near its synonyms.
    """
    vocabulary = len(is_unknown)
    is_telling = np.zeros(vocabulary, bool)
    for id, word in _words_by_id(tokenizer).items():
        is_telling[id] = len(word) >= MIN_TELLING_LETTERS and not is_unknown[id]

    together = sparse.csr_array((vocabulary, vocabulary), dtype=np.float32)  # [unknown, known]
    for names in base.joined_names():
        counts = _token_counts(names.to_pylist(), tokenizer, vocabulary)  # [entity, token]
        is_in_names = counts > 0
        has_unknown = is_in_names * is_unknown
        telling_counts = counts * is_telling
        together += has_unknown.T @ telling_counts

    totals = together.sum(axis=1)
    ids = np.flatnonzero(totals)
    means = together[ids] @ embeddings[:vocabulary].numpy() / totals[ids, None]
    rows = _as_far_out_as(embeddings, directions=torch.from_numpy(means) - embeddings.mean(dim=0))
    return embeddings.index_copy(0, torch.from_numpy(ids), rows)


def _token_counts(texts: list[str], tokenizer: TextTokenizer, vocabulary: int) -> Any:
    """A sparse array of [text, token]."""
    (offsets, ids), _ = tokenizer.encode(texts)
    ones = np.ones(len(ids), np.float32)
    counts = sparse.csr_array((ones, ids, offsets), shape=(len(texts), vocabulary))
    counts.sum_duplicates()
    return counts


def _as_far_out_as(rows: Tensor, directions: Tensor) -> Tensor:
    """New rows in these directions from the centre of `rows`, at the mean distance of those.

    A regression or a mean would otherwise give rows that lie too near the centre.
    """
    centre = rows.mean(dim=0)
    distance = (rows - centre).norm(dim=1).mean()
    return centre + distance * F.normalize(directions)


def _words_by_id(tokenizer: TextTokenizer) -> dict[int, str]:
    """The tokens that start a word."""
    spellings = ((id, tokenizer.spell([id])) for id in np.flatnonzero(tokenizer.wordlike).tolist())
    return {id: text[1:] for id, text in spellings if text[:1] == " "}


def _ridge_regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ outputs)
