"""Coreference: mention pairs, mention ranking, and ranking of spans (Lee et al. 2017)."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.config.tasks import CorefSettings
from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import Span, word_spans_of, words_in
from ...neural import noise
from ...neural.devices import to_device
from ...neural.transformer.onednn_linear import Linear
from ..backbones import MASKED_LOGIT, BackboneInput, gather_rows
from ..head import HeadSetup, Item, TaskHead

FEATURE_WIDTH = 20
SCORER_WIDTH = 150
BUCKETS = np.array([1, 2, 3, 4, 5, 8, 16, 32, 64])  # of span widths and antecedent distances
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}")

WordRange = tuple[int, int]


class CorefDocument(NamedTuple):
    text: BackboneInput
    candidates: np.ndarray  # [candidate, 2]: ranges of words, in reading order
    word_spans: Sequence[Span]  # in characters


class _CorefScores(NamedTuple):
    mention_scores: Tensor  # [candidate]
    kept: np.ndarray  # the candidates that survive pruning
    antecedents: np.ndarray  # [kept, distance - 1]: indices into `kept`
    link_scores: Tensor  # [kept, distance - 1]


def clusters_from_links(spans: np.ndarray, links: Sequence[Sequence[int]]) -> list[list[Span]]:
    """Returns the transitive closure of links, which are pairs of indices into `spans`."""
    cluster_ids = np.arange(len(spans))
    for a, b in links:
        cluster_ids[cluster_ids == cluster_ids[a]] = cluster_ids[b]
    linked_ids = np.flatnonzero(np.bincount(cluster_ids) > 1)
    return [spans[cluster_ids == cluster_id].tolist() for cluster_id in linked_ids]


def prune_crossing(spans: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Takes up to `count` spans in `order`, and skips those that cross one already taken.

    Returns their indices in rising order.
    """
    latest_end: dict[int, int] = {}  # of the kept spans that start at a position
    earliest_start: dict[int, int] = {}  # of those that end at one
    kept = []
    for index, (start, end) in zip(order.tolist(), spans[order].tolist(), strict=True):
        if len(kept) == count:
            break
        crosses = any(
            latest_end.get(inner, 0) > end or earliest_start.get(inner, end) < start
            for inner in range(start + 1, end)
        )
        if not crosses:
            kept.append(index)
            latest_end[start] = max(end, latest_end.get(start, 0))
            earliest_start[end] = min(start, earliest_start.get(end, start))
    return np.sort(np.array(kept, np.int64))


class MentionRanking(TaskHead):
    """Each given mention chooses an earlier one as its antecedent, or none, whose score is 0.

    An item's target has each candidate's cluster, counted from 1, or 0 if it is no mention.
    """

    settings: CorefSettings
    measure = "clusters"
    is_deep = True
    pretrained_epochs = 10
    scratch_epochs = 10

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        hidden = self.settings.hidden
        span_width = 3 * hidden + FEATURE_WIDTH
        self.narrow = Linear(self.base.width, hidden)
        self.attention = Linear(hidden, 1)
        self.widths = nn.Embedding(1 + len(BUCKETS), FEATURE_WIDTH)
        self.distances = nn.Embedding(1 + len(BUCKETS), SCORER_WIDTH)
        self.matches = nn.Embedding(4, SCORER_WIDTH)  # see `_string_matches`
        self.mention = nn.Sequential(
            Linear(span_width, SCORER_WIDTH), nn.ReLU(), Linear(SCORER_WIDTH, 1)
        )
        self.sides = Linear(span_width, 2 * SCORER_WIDTH)
        self.product = Linear(span_width, SCORER_WIDTH, bias=False)
        self.link = nn.Sequential(nn.ReLU(), self.dropout, Linear(SCORER_WIDTH, 1))

    def candidates(self, example: Example) -> list[WordRange]:
        if "clusters" not in example:
            raise TextmillError(
                "This model links the mentions that a file marks, and finds none itself. Give it "
                "such a file, or train one with network=spans."
            )
        return sorted((start, end) for cluster in example["clusters"] for start, end in cluster)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = []
        for text, example in zip(self.tokenize_words(examples), examples, strict=True):
            candidates = self.candidates(example)
            target = self._cluster_ids(example, candidates) if training else None
            if candidates or not training:
                ranges = np.array(candidates, np.int64).reshape(-1, 2)
                document = CorefDocument(text, ranges, word_spans_of(example))
                items.append(Item(len(text.ids), document, target))
        return items

    def _cluster_ids(self, example: Example, candidates: list[WordRange]) -> np.ndarray:
        by_mention = {
            tuple(mention): cluster_id
            for cluster_id, cluster in enumerate(example["clusters"], start=1)
            for mention in cluster
        }
        cluster_ids = np.array([by_mention.get(candidate, 0) for candidate in candidates])
        if missed := len(by_mention) - int(np.count_nonzero(cluster_ids)):
            self.flaws["Mentions that are too long to find, or cross a sentence"] += missed
        return cluster_ids

    def scores(self, document: CorefDocument) -> _CorefScores:
        """s(i, j) = s_m(i) + s_m(j) + s_a(i, j), where g is a span's vector."""
        states = self.narrow(self.dropout(self.base([document.text])[0]))
        g = self._span_vectors(states, document.candidates)
        mention_scores = self.mention(g)[:, 0]
        kept = self.prune(document, mention_scores)
        g = gather_rows(g, kept)
        s_m = gather_rows(mention_scores[:, None], kept)

        distances = np.arange(1, 1 + min(self.settings.antecedents, len(kept)))
        earlier = np.arange(len(kept))[:, None] - distances
        antecedents = earlier.clip(0)
        # The first layer of s_a reads [g_i, g_j, g_i * g_j, features], and is summed part by part.
        as_anaphor, as_antecedent = self.sides(g).chunk(2, dim=1)
        hidden = as_anaphor[:, None] + gather_rows(as_antecedent, antecedents)
        hidden = hidden + self.product(g[:, None] * gather_rows(g, antecedents))
        hidden = hidden + self.distances(
            to_device(np.searchsorted(BUCKETS, distances), self.device)
        )
        matches = _string_matches(document, kept, antecedents)
        hidden = hidden + self.matches(to_device(matches, self.device))
        s = s_m + gather_rows(s_m, antecedents)[..., 0] + self.link(hidden)[..., 0]
        link_scores = s.float().masked_fill(to_device(earlier < 0, self.device), MASKED_LOGIT)
        return _CorefScores(mention_scores, kept, antecedents, link_scores)

    def prune(self, document: CorefDocument, mention_scores: Tensor) -> np.ndarray:
        return np.arange(len(mention_scores))

    def loss(self, items: Sequence[Item]) -> Tensor:
        losses = []
        for row, item in enumerate(items):
            with noise.single_example(row):
                mention_scores, kept, antecedents, link_scores = self.scores(item.inputs)
            cluster_ids = item.target[kept]
            exists = np.arange(len(kept))[:, None] > np.arange(antecedents.shape[1])
            is_mention = cluster_ids[:, None] > 0
            corefers = (cluster_ids[:, None] == cluster_ids[antecedents]) & is_mention & exists
            link_loss = self.link_loss(link_scores, to_device(corefers, self.device))
            losses.append(link_loss + self.mention_loss(mention_scores, item.target > 0))
        return torch.stack(losses).sum()

    def count(self, item: Item) -> int:
        return max(1, int(np.count_nonzero(item.target)))

    def link_loss(self, link_scores: Tensor, corefers: Tensor) -> Tensor:
        """The negative log of the total probability of the right antecedents, or of none."""
        is_right = torch.cat([~corefers.any(dim=1, keepdim=True), corefers], dim=1)
        log_probabilities = F.pad(link_scores, (1, 0)).log_softmax(dim=1)
        return -log_probabilities.masked_fill(~is_right, MASKED_LOGIT).logsumexp(dim=1).sum()

    def mention_loss(self, mention_scores: Tensor, is_mention: np.ndarray) -> Tensor | float:
        return 0.0

    def choose_links(self, link_scores: np.ndarray) -> np.ndarray:
        """Returns a mask in the shape of the scores."""
        is_best = link_scores.argmax(axis=1)[:, None] == np.arange(link_scores.shape[1])
        return is_best & (link_scores > 0)

    def answer(self, items: Sequence[Item]) -> list[Example]:
        return [
            {"words": item.inputs.word_spans, "clusters": sorted(self._clusters(item.inputs))}
            for item in items
        ]

    def _clusters(self, document: CorefDocument) -> list[list[Span]]:
        if not len(document.candidates):
            return []
        scores = self.scores(document)
        is_linked = self.choose_links(scores.link_scores.cpu().numpy())
        links = np.column_stack([is_linked.nonzero()[0], scores.antecedents[is_linked]])
        return clusters_from_links(document.candidates[scores.kept], links.tolist())

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Links what is spelled alike: the given mentions, or else capitalised words."""
        return [
            {"clusters": _group_by_spelling(example, self.baseline_candidates(example))}
            for example in examples
        ]

    def baseline_candidates(self, example: Example) -> list[WordRange]:
        return self.candidates(example)

    def _span_vectors(self, x: Tensor, spans: np.ndarray) -> Tensor:
        """Joins the first word, the last, the attention-weighted mean, and a width feature."""
        starts, ends = spans.T
        # Bounded logits let every span's softmax come from differences of one cumulative sum.
        weights = (5 * self.attention(x).float().tanh()).exp()
        precise = torch.float32 if x.device.type == "mps" else torch.float64
        cumulative = torch.cat([weights, weights * x], dim=1).to(precise).cumsum(dim=0)
        cumulative = F.pad(cumulative, (0, 0, 1, 0))
        sums = (gather_rows(cumulative, ends) - gather_rows(cumulative, starts)).to(x.dtype)
        widths = self.widths(to_device(np.searchsorted(BUCKETS, ends - starts), x.device))
        first_words = gather_rows(x, starts)
        last_words = gather_rows(x, ends - 1)
        return torch.cat([first_words, last_words, sums[:, 1:] / sums[:, :1], widths], dim=1)


class MentionPairs(MentionRanking):
    """Each pair is judged by itself, and all that are likelier than not are linked."""

    def link_loss(self, link_scores: Tensor, corefers: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(link_scores, corefers.float(), reduction="sum")

    def choose_links(self, link_scores: np.ndarray) -> np.ndarray:
        return link_scores > 0


class SpanRanking(MentionRanking):
    """Every run of words within a sentence is a candidate mention.

    Unlike in the paper, mentions have a loss of their own: with few documents, the ranking alone
    does not teach which candidates to keep.
    """

    pretrained_epochs = 20
    scratch_epochs = 20

    def candidates(self, example: Example) -> list[WordRange]:
        lengths = example.get("sentences") or _sentence_lengths(words_in(example))
        return [
            (start, end)
            for sentence_start, sentence_end in pairwise([0, *np.cumsum(lengths).tolist()])
            for start in range(sentence_start, sentence_end)
            for end in range(start + 1, min(sentence_end, start + self.settings.longest) + 1)
        ]

    def prune(self, document: CorefDocument, mention_scores: Tensor) -> np.ndarray:
        count = max(1, int(self.settings.spans_per_word * len(document.word_spans)))
        best_first = mention_scores.argsort(descending=True, stable=True).cpu().numpy()
        return prune_crossing(document.candidates, best_first, count)

    def mention_loss(self, mention_scores: Tensor, is_mention: np.ndarray) -> Tensor:
        targets = to_device(is_mention.astype(np.float32), self.device)
        return F.binary_cross_entropy_with_logits(mention_scores.float(), targets, reduction="sum")

    def baseline_candidates(self, example: Example) -> list[WordRange]:
        words = words_in(example)
        return [(index, index + 1) for index, word in enumerate(words) if word.istitle()]


def _sentence_lengths(words: list[str]) -> list[int]:
    ends = [
        end
        for end, word in enumerate(words, start=1)
        if _SENTENCE_END.match(word) or end == len(words)
    ]
    return np.diff([0, *ends]).tolist()


def _group_by_spelling(example: Example, spans: list[WordRange]) -> list[list[WordRange]]:
    words = words_in(example)
    groups = defaultdict(list)
    for start, end in spans:
        groups[" ".join(words[start:end]).lower()].append((start, end))
    return list(groups.values())


def _string_matches(
    document: CorefDocument, kept: np.ndarray, antecedents: np.ndarray
) -> np.ndarray:
    """Gives a pair 1 if its last words match, 2 if its first words do too, 3 if all do, else 0."""
    words = [word.lower() for word in document.text.words]
    strings = [
        (words[end - 1], words[start], " ".join(words[start:end]))
        for start, end in document.candidates[kept].tolist()
    ]
    ids = np.unique(strings, return_inverse=True)[1].reshape(-1, 3)
    return (ids[:, None] == ids[antecedents]).cumprod(axis=2).sum(axis=2)
