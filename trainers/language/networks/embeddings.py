"""Initialises a network's embeddings from word vectors."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...vectors.formats.import_export import open_file


@torch.no_grad()
def init_from_word_vectors(
    embeddings: nn.Embedding, tokenizer: TextTokenizer, files: Mapping[str, Path]
) -> int:
    """Returns how many tokens had a vector.

    The vectors are centred, and scaled to the norm of a random row. Wider ones keep their principal
    components. Narrower ones leave the rest of a row random.
    """
    word_vectors = open_file(files["vectors.txt"])
    vectors_by_id = {}
    for id in np.flatnonzero(~tokenizer.special).tolist():
        word = tokenizer.spell([id]).strip()
        if known := next((form for form in (word, word.lower()) if form in word_vectors), None):
            vectors_by_id[id] = word_vectors[known]
    if len(vectors_by_id) < 2:
        return 0

    vectors = torch.from_numpy(np.stack(list(vectors_by_id.values()))).float()
    vectors -= vectors.mean(dim=0)
    if vectors.shape[1] > embeddings.embedding_dim:
        _, components = torch.linalg.eigh(vectors.T @ vectors)  # by rising eigenvalue
        vectors = vectors @ components[:, -embeddings.embedding_dim :]
    width = vectors.shape[1]
    norm = embeddings.weight.std() * width**0.5
    embeddings.weight[list(vectors_by_id), :width] = norm * nn.functional.normalize(vectors)
    return len(vectors_by_id)
