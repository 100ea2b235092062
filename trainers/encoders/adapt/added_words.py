"""Starts the embeddings of added words from word vectors (after Poerner et al. 2020).

The words that both vocabularies have give a linear map from the vectors to the embeddings.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...vectors.model import WordVectors

RIDGE = 1.0
MIN_SHARED_WORDS_PER_DIMENSION = 20  # With fewer, neither the vectors nor the map are any good.


def mapped_embeddings(
    embeddings: Tensor, first_new_id: int, tokenizer: TextTokenizer, vectors: WordVectors
) -> Tensor:
    """A new token that is no word of `vectors` keeps its row, as all old tokens do."""
    words = _words_by_id(tokenizer, vectors)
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


def _words_by_id(tokenizer: TextTokenizer, vectors: WordVectors) -> dict[int, str]:
    """The tokens that start a word, and that spell one of the vectors' words."""
    spellings = ((id, tokenizer.spell([id])) for id in np.flatnonzero(tokenizer.wordlike).tolist())
    return {id: text[1:] for id, text in spellings if text[:1] == " " and text[1:] in vectors}


def _ridge_regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ outputs)
