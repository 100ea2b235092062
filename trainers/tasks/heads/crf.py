"""A linear-chain conditional random field (Lafferty et al. 2001). Rows are [row, word, ...]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Crf(nn.Module):
    def __init__(self, tags: int):
        super().__init__()
        self.steps = nn.Parameter(torch.zeros(tags, tags))  # from a tag to the next
        self.firsts, self.lasts = (nn.Parameter(torch.zeros(tags)) for _ in range(2))

    def loss(self, logits: Tensor, tags: Tensor, real: Tensor) -> Tensor:
        """The sum of the rows' negative log probabilities."""
        logits = self._with_ends(logits, real)
        chosen = F.one_hot(tags, len(self.steps)) * real[..., None].to(logits.dtype)
        pairs = chosen[:, :-1].flatten(0, 1).T @ chosen[:, 1:].flatten(0, 1)
        sums, *others = logits.unbind(1)
        for slot, own in enumerate(others, 1):
            further = (sums[..., None] + self.steps).logsumexp(dim=1) + own
            sums = torch.where(real[:, slot, None], further, sums)
        return sums.logsumexp(dim=1).sum() - (logits * chosen).sum() - (pairs * self.steps).sum()

    def best(self, logits: Tensor, real: Tensor) -> Tensor:
        """By Viterbi's algorithm."""
        (scores, *others), trail = self._with_ends(logits, real).unbind(1), []
        stay = torch.arange(len(self.steps), device=logits.device)
        for slot, own in enumerate(others, 1):
            further, before = (scores[..., None] + self.steps).max(dim=1)
            scores = torch.where(real[:, slot, None], further + own, scores)
            trail.append(torch.where(real[:, slot, None], before, stay))
        path = [scores.argmax(dim=1, keepdim=True)]
        for before in reversed(trail):
            path.append(before.gather(1, path[-1]))
        return torch.cat(path[::-1], dim=1)

    def _with_ends(self, logits: Tensor, real: Tensor) -> Tensor:
        slots = torch.arange(real.shape[1], device=real.device)[:, None]
        is_last = slots == real.sum(dim=1)[:, None, None] - 1
        return logits.float() + (slots == 0) * self.firsts + is_last * self.lasts
