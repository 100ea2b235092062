"""Coreference: mention pairs, mention ranking, and ranking of spans (Lee et al. 2017)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import spans_in, words_in
from ...neural import noise
from ...neural.devices import send
from ...neural.transformer.onednn_linear import Linear
from ..backbones import Passage, pick
from ..head import Item, Setup, TaskHead

FEATURE, INNER = 20, 150  # widths
BUCKETS = np.array([1, 2, 3, 4, 5, 8, 16, 32, 64])
NEVER = -1e4
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}")


class Document(NamedTuple):
    passage: Passage
    spans: np.ndarray  # [candidate, 2] in words, in reading order
    words: list[Any]  # in characters


def clusters_of(spans: np.ndarray, links: Sequence[Sequence[int]]) -> list[list[Any]]:
    """The transitive closure of links between the spans' numbers."""
    homes = np.arange(len(spans))
    for a, b in links:
        homes[homes == homes[a]] = homes[b]
    return [spans[homes == home].tolist() for home in np.flatnonzero(np.bincount(homes) > 1)]


def uncrossed(spans: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """The first so many in that order which cross none before them, in reading order."""
    last_end, first_start, kept = dict[int, int](), dict[int, int](), []
    for number, (start, end) in zip(order.tolist(), spans[order].tolist(), strict=True):
        if len(kept) == count:
            break
        within = range(start + 1, end)
        if not any(last_end.get(n, 0) > end or first_start.get(n, end) < start for n in within):
            kept.append(number)
            last_end[start] = max(end, last_end.get(start, 0))
            first_start[end] = min(start, first_start.get(end, start))
    return np.sort(np.array(kept, np.int64))


class Ranking(TaskHead):
    """Each given mention chooses an earlier one, or none, whose score is 0."""

    measure, is_deep, epochs = "clusters", True, (10, 10)

    def __init__(self, setup: Setup):
        super().__init__(setup)
        width = 3 * (hidden := self.settings.hidden) + FEATURE
        self.narrow, self.attention = Linear(self.base.width, hidden), Linear(hidden, 1)
        self.widths, self.distances = (nn.Embedding(1 + len(BUCKETS), n) for n in (FEATURE, INNER))
        self.matches = nn.Embedding(4, INNER)  # none, the last word, that and the first, or all
        self.mention = nn.Sequential(Linear(width, INNER), nn.ReLU(), Linear(INNER, 1))
        self.sides, self.product = Linear(width, 2 * INNER), Linear(width, INNER, bias=False)
        self.link = nn.Sequential(nn.ReLU(), self.dropout, Linear(INNER, 1))

    def candidates(self, example: Example) -> list[Any]:
        if "clusters" not in example:
            raise TextmillError(
                "This model links the mentions that a file marks, and finds none itself. Give it "
                "such a file, or train one with network=spans."
            )
        return sorted(tuple(span) for cluster in example["clusters"] for span in cluster)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = []
        for passage, example in zip(self.read_words(examples), examples, strict=True):
            spans, wanted = self.candidates(example), None
            if training:
                homes = {tuple(s): n for n, own in enumerate(example["clusters"], 1) for s in own}
                wanted = np.array([homes.get(span, 0) for span in spans])
                if lost := len(homes) - int(np.count_nonzero(wanted)):
                    self.flaws["Mentions that are too long to find, or cross a sentence"] += lost
            document = Document(
                passage, np.array(spans, np.int64).reshape(-1, 2), spans_in(example)
            )
            items += [Item(len(passage.ids), document, wanted)] * bool(spans or not training)
        return items

    def scores(self, document: Document) -> tuple[Tensor, np.ndarray, np.ndarray, Tensor]:
        """Each candidate's as a mention; those kept; [kept, antecedent] and their scores."""
        g = self._spans(self.narrow(self.dropout(self.base([document.passage])[0])), document.spans)
        alone = self.mention(g)[:, 0]
        kept = self.kept(document, alone)
        g, own = pick(g, kept), pick(alone[:, None], kept)
        steps = np.arange(1, 1 + min(self.settings.antecedents, len(kept)))
        earlier = np.c_[: len(kept)] - steps
        before, (later_side, earlier_side) = earlier.clip(0), self.sides(g).chunk(2, dim=1)
        inner = (
            later_side[:, None]
            + pick(earlier_side, before)
            + self.product(g[:, None] * pick(g, before))
        )
        inner = inner + self.distances(send(np.searchsorted(BUCKETS, steps), self.device))
        inner = inner + self.matches(send(_matches(document, kept, before), self.device))
        scores = own + pick(own, before)[..., 0] + self.link(inner)[..., 0]
        return (
            alone,
            kept,
            before,
            scores.float().masked_fill(send(earlier < 0, self.device), NEVER),
        )

    def kept(self, document: Document, scores: Tensor) -> np.ndarray:
        return np.arange(len(scores))

    def loss(self, items: Sequence[Item]) -> Tensor:
        losses = []
        for row, (_, document, homes) in enumerate(items):
            with noise.alone(row):
                alone, kept, before, scores = self.scores(document)
            own, exists = homes[kept], np.c_[: len(kept)] > np.arange(before.shape[1])
            same = send((own[:, None] == own[before]) & (own[:, None] > 0) & exists, self.device)
            losses.append(self.link_loss(scores, same) + self.mention_loss(alone, homes > 0))
        return torch.stack(losses).sum()

    def count(self, item: Item) -> int:
        return max(1, int(np.count_nonzero(item.wanted)))

    def link_loss(self, scores: Tensor, same: Tensor) -> Tensor:
        right = torch.cat([~same.any(dim=1, keepdim=True), same], dim=1)
        return (
            -F.pad(scores, (1, 0))
            .log_softmax(dim=1)
            .masked_fill(~right, NEVER)
            .logsumexp(dim=1)
            .sum()
        )

    def mention_loss(self, scores: Tensor, wanted: np.ndarray) -> Tensor | float:
        return 0.0

    def links(self, scores: np.ndarray) -> np.ndarray:
        """[kept, antecedent]"""
        return (scores > 0) & (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))

    def answer(self, items: Sequence[Item]) -> list[Example]:
        found = []
        for document in (item.given for item in items):
            clusters = []
            if len(document.spans):
                _, kept, before, scores = self.scores(document)
                linked = self.links(scores.cpu().numpy())
                links = np.column_stack([linked.nonzero()[0], before[linked]])
                clusters = clusters_of(document.spans[kept], links.tolist())
            found.append({"words": document.words, "clusters": sorted(clusters)})
        return found

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Links what is spelled alike: the given mentions, or else words with a capital."""
        return [{"clusters": [*_alike(e, self.plain_candidates(e)).values()]} for e in examples]

    def plain_candidates(self, example: Example) -> list[Any]:
        return self.candidates(example)

    def _spans(self, x: Tensor, spans: np.ndarray) -> Tensor:
        """The first word, the last, the words by attention, and the width."""
        (starts, ends), weights = spans.T, (5 * self.attention(x).float().tanh()).exp()
        exact = torch.float64 if x.device.type != "mps" else torch.float32
        sums = F.pad(torch.cat([weights, weights * x], dim=1).to(exact).cumsum(dim=0), (0, 0, 1, 0))
        within = (pick(sums, ends) - pick(sums, starts)).to(x.dtype)
        widths = self.widths(send(np.searchsorted(BUCKETS, ends - starts), x.device))
        return torch.cat(
            [pick(x, starts), pick(x, ends - 1), within[:, 1:] / within[:, :1], widths], dim=1
        )


class Pairs(Ranking):
    """Each pair is judged by itself, and all that are likelier than not are linked."""

    def link_loss(self, scores: Tensor, same: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(scores, same.float(), reduction="sum")

    def links(self, scores: np.ndarray) -> np.ndarray:
        return scores > 0


class Spans(Ranking):
    """Every run of words in a sentence is a candidate. With few documents, the ranking alone does
    not teach which to keep, so mentions have a loss of their own.
    """

    epochs = (20, 20)

    def candidates(self, example: Example) -> list[Any]:
        ends = np.cumsum(example.get("sentences") or [*_sentences(words_in(example))]).tolist()
        return [
            (start, stop)
            for first, end in zip([0, *ends], ends, strict=False)
            for start in range(first, end)
            for stop in range(start + 1, min(end, start + self.settings.longest) + 1)
        ]

    def kept(self, document: Document, scores: Tensor) -> np.ndarray:
        count = max(1, int(self.settings.spans_per_word * len(document.words)))
        return uncrossed(
            document.spans, scores.argsort(descending=True, stable=True).cpu().numpy(), count
        )

    def mention_loss(self, scores: Tensor, wanted: np.ndarray) -> Tensor:
        own = send(wanted.astype(np.float32), self.device)
        return F.binary_cross_entropy_with_logits(scores.float(), own, reduction="sum")

    def plain_candidates(self, example: Example) -> list[Any]:
        return [(n, n + 1) for n, word in enumerate(words_in(example)) if word.istitle()]


def _sentences(words: list[str]) -> Iterator[int]:
    ends = [n for n, word in enumerate(words, 1) if _SENTENCE_END.match(word) or n == len(words)]
    return map(int, np.diff([0, *ends]))


def _alike(example: Example, spans: list[Any]) -> dict[str, list[Any]]:
    words, found = words_in(example), defaultdict(list)
    for start, end in spans:
        found[" ".join(words[start:end]).lower()].append((start, end))
    return found


def _matches(document: Document, kept: np.ndarray, before: np.ndarray) -> np.ndarray:
    words = [word.lower() for word in document.passage.words]
    keys = [
        (words[b - 1], words[a], " ".join(words[a:b])) for a, b in document.spans[kept].tolist()
    ]
    ids = np.unique(keys, return_inverse=True)[1].reshape(-1, 3)
    return (ids[:, None] == ids[before]).cumprod(axis=2).sum(axis=2)
