"""Starts a network's embeddings from word vectors."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...vectors.formats.import_export import open_file


@torch.no_grad()
def start_from_vectors(
    table: nn.Embedding, tokens: TextTokenizer, files: Mapping[str, Path]
) -> int:
    """Gives how many tokens had one. Vectors are centred, and each as long as a random row.

    Wider ones keep their principal components. Narrower ones leave the rest of a row random.
    """
    vectors, found = open_file(files["vectors.txt"]), {}
    for id in np.flatnonzero(~tokens.special).tolist():
        word = tokens.spell([id]).strip()
        if known := next((form for form in (word, word.lower()) if form in vectors), None):
            found[id] = vectors[known]
    if len(found) < 2:
        return 0
    rows = torch.from_numpy(np.stack([*found.values()])).float()
    rows -= rows.mean(dim=0)
    if rows.shape[1] > table.embedding_dim:
        rows = rows @ torch.linalg.eigh(rows.T @ rows)[1][:, -table.embedding_dim :]
    length = table.weight.std() * rows.shape[1] ** 0.5
    table.weight[[*found], : rows.shape[1]] = length * nn.functional.normalize(rows)
    return len(found)
