"""An n-gram language model, smoothed a range of counts at a time."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....schemas.errors import TextmillError
from ....schemas.methods.language import NgramSettings
from ....schemas.storage.paths import to_fill
from ....schemas.workspace.artifacts import Part
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...job import Job
from ...threads import in_turn
from ..decoding import Reader
from ..model import LanguageModel, Text
from ..publishing import held_out_scores, tokens_of
from . import arpa, trie
from .smoothing import FALLBACK, Level, Smoothing, discounts_of, levels_of
from .trie import Tier, read_tiers, tier_of, write_tiers


class NgramModel(LanguageModel):
    scored_tokens = 1 << 20

    def __init__(self, tiers: list[Tier], tokens: TextTokenizer):
        super().__init__(tokens)
        self.tiers = tiers

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        return cls(read_tiers(files[trie.FILE]), TextTokenizer.open(files))

    def log_chances(self, texts: Sequence[Text]) -> list[np.ndarray]:
        ids = np.concatenate([[self.end], *(np.append(text.ids, self.end) for text in texts)])
        logs, histories = self.tiers[0].chances[ids], np.zeros(len(ids), np.int64)
        for distance, tier in enumerate(self.tiers[1:], 1):  # no history goes on beyond an end
            histories = tier.extend(histories, np.roll(ids, distance))
            logs[histories >= 0] += tier.backoffs[histories[histories >= 0]]
            seen = tier.follow(histories, ids)
            logs[seen >= 0] = tier.chances[seen[seen >= 0]]
        edges = np.cumsum([0, *(len(text.ids) + 1 for text in texts)])
        return [own[1:] for own in np.split(logs * math.log(10), edges)[1:-1]]

    def reader(self, prompt: str = "") -> Reader:
        texts = None

        def read(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            nonlocal texts
            before = (
                np.full((len(ids), len(self.tiers)), self.end) if texts is None else texts[rows]
            )
            ids = np.where(ids == self.tokens.start, self.end, ids)  # one token bounds its counts
            texts = np.hstack([before, ids])[:, -len(self.tiers) :]
            logs, histories = np.tile(self.tiers[0].chances, (len(ids), 1)), 0 * rows
            for distance, tier in enumerate(self.tiers[1:], 1):
                histories = tier.extend(histories, texts[:, -distance].copy())
                for row in np.flatnonzero(histories >= 0):
                    seen = slice(*tier.starts[histories[row] :][:2])
                    logs[row] += tier.backoffs[histories[row]]
                    logs[row, tier.tokens[seen]] = tier.chances[seen]
            return logs * math.log(10)

        return read


def train(job: Job) -> None:
    tokens = tokens_of(job)
    with to_fill(job.out) as out:
        metrics = estimate(
            out / trie.FILE, job.inputs["ngrams"].parts, job.settings, tokens, job.threads
        )
        model = NgramModel(read_tiers(out / trie.FILE), tokens)
        arpa.write_arpa(out / arpa.FILE, model.tiers, tokens, job.threads)
        tokens.write(out)
        metrics |= held_out_scores(job, model)
    if job.weights:
        metrics["notes"].append("Each document counts once, whatever its source's weight.")
    job.finish(metrics, [])


def estimate(
    path: Path, ranges: Sequence[Part], how: NgramSettings, tokens: TextTokenizer, threads: int
) -> dict[str, Any]:
    """The discounts and the unigrams rest on all ranges, so each range is read twice."""
    size, end = len(tokens), tokens.id("sep")
    if not (ranges := [part for part in ranges if part.counters.get("ngrams")]):
        raise TextmillError("The training text has no tokens. Check the corpus and `words`.")

    def summary(level: Level, order: int) -> list[int]:
        kept, sizes = level.kept(how, order)
        return [*(int(np.count_nonzero(own)) for own in (sizes, kept)), *level.count_of_counts(how)]

    def survey(part: Part) -> tuple[np.ndarray, np.ndarray]:
        levels = levels_of(part.table("histories"), end)
        counts = [np.bincount(levels[0].token, each, size) for each in (levels[0].raw, None)]
        return np.array(counts, np.int64), np.array([*map(summary, levels, range(2, 99))])

    counts, sums = np.zeros((2, size), np.int64), np.zeros((max(2, how.order), 6), np.int64)
    for own_counts, own_sums in in_turn(survey, ranges, threads):
        counts += own_counts
        sums[1:] += own_sums
    unigrams = Level.unigrams(counts[0], counts[1], is_top=how.order == 1)
    sums[0], sums = summary(unigrams, 1), sums[: how.order]
    found = [discounts_of(own) for own in sums[:, 2:]]
    smoothing = Smoothing(how, size, [own or FALLBACK for own in found])
    [first] = smoothing.apply([unigrams], 1, np.full(size, 1 / size))

    def smooth(part: Part) -> dict[int, Tier]:
        tiers, parents, levels = {}, np.zeros(1, np.bool_), levels_of(part.table("histories"), end)
        for order, own in enumerate(smoothing.apply(levels, 2, first.chances), 2):
            tiers[order], parents = tier_of(own, parents), own.sizes > 0
        return tiers

    shares = in_turn(smooth, ranges if how.order > 1 else [], threads)
    write_tiers(path, sums[:, :2], chain([{1: tier_of(first, np.zeros(1, np.bool_))}], shares))
    metrics: dict[str, Any] = {"ngrams": sums[:, 1].tolist(), "notes": []}
    if how.smoothing != "add-delta":
        metrics["discounts"] = smoothing.discounts
        if lacking := ", ".join(str(order) for order, own in enumerate(found, 1) if not own):
            metrics["notes"].append(
                f"The counts of order {lacking} give no discounts, as is usual with little or "
                "artificial text, so those are 0.5, 1 and 1.5."
            )
    return metrics
