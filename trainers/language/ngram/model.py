"""Trains, publishes and opens an n-gram language model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ....schemas.methods.language import NgramSettings
from ....schemas.storage.atomic import syncing
from ....schemas.storage.paths import writable_folder
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...job import Job
from ..decoding import DecodeStep
from ..model import LanguageModel, TokenizedText
from ..publishing import held_out_scores, tokenizer_of
from . import arpa, trie
from .estimation import estimate
from .trie import TrieLevel, read_trie


class NgramModel(LanguageModel):
    """The end token also stands for the start of a text, so no history extends past one."""

    scored_tokens = 1 << 20

    def __init__(self, levels: list[TrieLevel], tokenizer: TextTokenizer):
        super().__init__(tokenizer)
        self.levels = levels

    @classmethod
    def from_files(cls, files: Mapping[str, Path]) -> Self:
        return cls(read_trie(files[trie.FILE]), TextTokenizer.open(files))

    def token_log_probs(self, texts: Sequence[TokenizedText]) -> list[np.ndarray]:
        ids = np.concatenate([[self.end], *(np.append(text.ids, self.end) for text in texts)])
        log10_probs = self.levels[0].log_probs[ids]
        histories = np.zeros(len(ids), np.int64)
        for distance, level in enumerate(self.levels[1:], 1):
            histories = level.find_histories(histories, np.roll(ids, distance))
            has_history = histories >= 0
            log10_probs[has_history] += level.log_backoffs[histories[has_history]]
            ngrams = level.find_ngrams(histories, ids)
            is_seen = ngrams >= 0
            log10_probs[is_seen] = level.log_probs[ngrams[is_seen]]
        offsets = np.cumsum([0, *(len(text.ids) + 1 for text in texts)])
        by_text = np.split(log10_probs * math.log(10), offsets)[1:-1]
        return [log_probs[1:] for log_probs in by_text]  # without the separator before each text

    def start_decoding(self, prompt: str = "") -> DecodeStep:
        order = len(self.levels)
        contexts: np.ndarray | None = None  # [row, order]: the last tokens

        def step(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            nonlocal contexts
            before = np.full((len(ids), order), self.end) if contexts is None else contexts[rows]
            ids = np.where(ids == self.tokens.start, self.end, ids)
            contexts = np.hstack([before, ids])[:, -order:]
            return self._next_log_probs(contexts)

        return step

    def _next_log_probs(self, contexts: np.ndarray) -> np.ndarray:
        log10_probs = np.tile(self.levels[0].log_probs, (len(contexts), 1))  # [row, vocabulary]
        histories = np.zeros(len(contexts), np.int64)
        for distance, level in enumerate(self.levels[1:], 1):
            histories = level.find_histories(histories, contexts[:, -distance].copy())
            for row in np.flatnonzero(histories >= 0):
                history = histories[row]
                seen = slice(level.ngram_offsets[history], level.ngram_offsets[history + 1])
                log10_probs[row] += level.log_backoffs[history]
                log10_probs[row, level.tokens[seen]] = level.log_probs[seen]
        return log10_probs * math.log(10)


def train(job: Job[NgramSettings]) -> None:
    tokenizer = tokenizer_of(job)
    ranges = job.inputs["ngrams"].parts
    is_pruned = any(job.settings.prune)
    with writable_folder(job.out) as out:
        with syncing(out / trie.FILE):
            metrics = estimate(out / trie.FILE, ranges, job.settings, tokenizer, job.threads)
        model = NgramModel(read_trie(out / trie.FILE), tokenizer)
        with syncing(out / arpa.FILE):
            arpa.write_arpa(out / arpa.FILE, model.levels, tokenizer, is_pruned, job.threads)
        tokenizer.write(out)
        metrics |= held_out_scores(job, model)
    if job.weights:
        metrics["notes"].append("Each document counts once, whatever its source's weight.")
    job.finish(metrics, history=[])
