"""A linear-chain conditional random field (Lafferty et al. 2001)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Crf(nn.Module):
    """`logits` are [row, word, tag]. `tags` and `mask` (false on padding) are [row, word]."""

    def __init__(self, tags: int):
        super().__init__()
        self.steps = nn.Parameter(torch.zeros(tags, tags))  # transition scores, as [from, to]
        self.firsts = nn.Parameter(torch.zeros(tags))  # the score of starting with each tag
        self.lasts = nn.Parameter(torch.zeros(tags))  # and of ending with it

    def loss(self, logits: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Returns the sum of the rows' negative log probabilities, by the forward algorithm."""
        emissions = self._emissions(logits, mask)
        gold = F.one_hot(tags, len(self.steps)) * mask[..., None].to(emissions.dtype)
        gold_transitions = gold[:, :-1].flatten(0, 1).T @ gold[:, 1:].flatten(0, 1)
        alpha, *later_emissions = emissions.unbind(1)
        for position, emission in enumerate(later_emissions, start=1):
            extended = (alpha[..., None] + self.steps).logsumexp(dim=1) + emission
            alpha = torch.where(mask[:, position, None], extended, alpha)
        log_partition = alpha.logsumexp(dim=1).sum()
        return log_partition - (emissions * gold).sum() - (gold_transitions * self.steps).sum()

    def viterbi(self, logits: Tensor, mask: Tensor) -> Tensor:
        """Returns the likeliest tags."""
        scores, *later_emissions = self._emissions(logits, mask).unbind(1)
        same_tag = torch.arange(len(self.steps), device=logits.device)
        backpointers = []
        for position, emission in enumerate(later_emissions, start=1):
            extended, previous = (scores[..., None] + self.steps).max(dim=1)
            scores = torch.where(mask[:, position, None], extended + emission, scores)
            backpointers.append(torch.where(mask[:, position, None], previous, same_tag))
        path = [scores.argmax(dim=1, keepdim=True)]
        for previous in reversed(backpointers):
            path.append(previous.gather(1, path[-1]))
        return torch.cat(path[::-1], dim=1)

    def _emissions(self, logits: Tensor, mask: Tensor) -> Tensor:
        """Adds the start and end scores to the logits of each row's first and last word."""
        positions = torch.arange(mask.shape[1], device=mask.device)[:, None]
        first_mask = positions == 0
        last_mask = positions == mask.sum(dim=1)[:, None, None] - 1
        return logits.float() + first_mask * self.firsts + last_mask * self.lasts
