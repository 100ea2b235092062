"""The training text of the tasks that a model is fine-tuned on (Gururangan et al. 2020)."""

from collections.abc import Iterable

import numpy as np

from ....schemas.workspace.artifacts import Manifest
from ....transforms.text.labelled.splits import load_splits
from ....transforms.text.tokenizers.tokenizer import TextTokenizer

_TEXT_KEYS = ("text", "pair", "question")


def task_texts(
    labels: Iterable[Manifest], tokenizer: TextTokenizer, max_tokens: int
) -> list[np.ndarray]:
    """The ids of each distinct text, in pieces of at most `max_tokens`.

    A text is left out if any of the tasks has it among its dev or test examples.
    """
    training: set[str] = set()
    held_out: set[str] = set()
    for manifest in labels:
        for split, examples in load_splits(manifest.parts[0]).items():
            texts = (example[key] for example in examples for key in _TEXT_KEYS if key in example)
            (training if split == "train" else held_out).update(texts)
    (offsets, ids), _ = tokenizer.encode(sorted(training - held_out))
    return [
        text[start : start + max_tokens]
        for text in np.split(ids.astype(np.int64), offsets[1:-1])
        for start in range(0, len(text), max_tokens)
    ]
