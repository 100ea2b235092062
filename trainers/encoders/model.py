"""A published encoder, which takes raw text."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from ...schemas.errors import TextmillError
from .hugging_face import restore
from .masked_lm import MaskedLM


class Encoder:
    def __init__(self, network: MaskedLM, tokenizer: Tokenizer):
        self.network, self.tokenizer = network, tokenizer

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "Encoder":
        tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        tokenizer.encode_special_tokens = True  # in text they stay text; `fill` places the masks
        return cls(restore(folder), tokenizer)

    @torch.no_grad()
    def logits(self, ids: list[int]) -> torch.Tensor:
        """[position, vocabulary], for ids that include [CLS] and [SEP]."""
        if len(ids) > (most := self.network.encoder.shape.length):
            raise TextmillError(f"The text has {len(ids)} tokens, and this model reads {most}.")
        row, everywhere = torch.tensor([ids]), torch.ones(1, len(ids), dtype=torch.bool)
        return self.network.logits(self.network.encoder(row, torch.tensor([len(ids)]), everywhere))

    def fill(self, text: str, count: int = 5) -> list[list[tuple[str, float]]]:
        """For each [MASK] in the text, the likeliest tokens and their probabilities."""
        *before, last = text.split("[MASK]")
        if not before:
            raise TextmillError("Put [MASK] in the text, where the blank is.")
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise TextmillError("The text is not valid Unicode. Check the terminal's encoding.")
        vocabulary = self.tokenizer.get_vocab()
        cls, sep, mask = (vocabulary[token] for token in ("[CLS]", "[SEP]", "[MASK]"))
        ids, blanks = [cls], []
        for piece in before:  # the space before a blank belongs to the token that fills it
            ids += [*self._ids(piece.rstrip()), mask]
            blanks.append(len(ids) - 1)
        chances = self.logits([*ids, *self._ids(last), sep])[blanks].softmax(dim=-1)
        best = chances.topk(min(count, chances.shape[-1]))
        return [
            [(self.tokenizer.decode([id], False), p) for id, p in zip(tokens, ps, strict=True)]
            for tokens, ps in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids
