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
    words = {id: word for id, word in words_by_id(tokenizer).items() if word in vectors}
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
    # A regression shrinks what it predicts, so the rows are given the length of the others.
    length = (known - centre).norm(dim=1).mean()
    rows = centre + length * F.normalize(sources[is_new] @ mapping)
    return embeddings.index_copy(0, ids[is_new], rows)


def embeddings_from_names(
    embeddings: Tensor, is_unknown: np.ndarray, tokenizer: TextTokenizer, base: KnowledgeBase
) -> Tensor:
    """Starts each unknown token as the mean of the known words in the names of its entities.

    A word that only a table has, such as an acronym, thus starts near its synonyms.
    """
    is_telling = np.zeros(len(is_unknown), bool)
    for id, word in words_by_id(tokenizer).items():
        is_telling[id] = len(word) >= MIN_TELLING_LETTERS and not is_unknown[id]

    shape = (len(is_unknown), len(is_unknown))
    together = sparse.csr_array(shape, dtype=np.float32)  # [unknown token, known token]
    for names in base.joined_names():
        (offsets, ids), _ = tokenizer.encode(names.to_pylist())
        counts: Any = sparse.csr_array(
            (np.ones(len(ids), np.float32), ids, offsets), shape=(len(names), shape[1])
        )
        counts.sum_duplicates()
        has_unknown = counts.sign() * is_unknown  # [entity, token], as are the counts
        telling_counts = counts * is_telling
        together += has_unknown.T @ telling_counts

    totals = together.sum(axis=1)
    ids = np.flatnonzero(totals)
    means = together[ids] @ embeddings[: shape[1]].numpy() / totals[ids, None]
    centre = embeddings.mean(dim=0)
    length = (embeddings - centre).norm(dim=1).mean()
    rows = centre + length * F.normalize(torch.from_numpy(means) - centre)
    return embeddings.index_copy(0, torch.from_numpy(ids), rows)


def words_by_id(tokenizer: TextTokenizer) -> dict[int, str]:
    """The tokens that start a word."""
    spellings = ((id, tokenizer.spell([id])) for id in np.flatnonzero(tokenizer.wordlike).tolist())
    return {id: text[1:] for id, text in spellings if text[:1] == " "}


def _ridge_regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ outputs)
