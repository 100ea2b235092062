"""`model.arpa`, the text format that KenLM, SRILM and speech recognisers read."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import Ragged, padded
from ....transforms.text.kernels.jit import bare_kernel, helper, load_word, store_word
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...threads import map_in_order
from .trie import TrieLevel

FILE = "model.arpa"
START = "<s>"
END = "</s>"
UNKNOWN = "<unk>"
LOG_ZERO = -99.0  # the format's convention
LINES_PER_TASK = 1 << 16

_TAB, _NEWLINE, _SPACE, _MINUS, _POINT = b"\t\n -."
# The three digits of each number below 1,000, with the first in the lowest byte.
_THREE_DIGITS = np.array([int.from_bytes(b"%03d" % n, "little") for n in range(1000)])
_SPACE_OR_CONTROL = re.compile(r"[\0- \x7f]")


class _Task(NamedTuple):
    first: int  # n-gram
    own_histories: np.ndarray | None  # for each, the history of the same tokens, if it is known


def write_arpa(
    path: Path, levels: list[TrieLevel], tokenizer: TextTokenizer, is_pruned: bool, threads: int
) -> None:
    formatter = _LineFormatter(levels, tokenizer)
    extra_unigrams = formatter.extra_unigram_lines()
    counts = [len(level.tokens) for level in levels]
    counts[0] += len(extra_unigrams)
    with path.open("wb") as file:
        file.write(b"\\data\\\n")
        file.writelines(b"ngram %d=%d\n" % (order, n) for order, n in enumerate(counts, 1))
        for order in range(1, len(levels) + 1):
            file.write(b"\n\\%d-grams:\n" % order)
            if order == 1:
                file.writelines(f"{line}\n".encode() for line in extra_unigrams)
            tasks = formatter.tasks(order, is_pruned)
            blocks = map_in_order(partial(formatter.lines, order), tasks, threads)
            file.writelines(block.data for block in blocks)
        file.write(b"\n\\end\\\n")


def arpa_names(tokenizer: TextTokenizer) -> list[str]:
    """Escapes the tokens that have a space in them, or look like one of the format's own."""
    names = [tokenizer.tokenizer.id_to_token(id) or f"<{id}>" for id in range(len(tokenizer))]
    for id, name in enumerate(names):
        if name in (START, END, UNKNOWN) or _SPACE_OR_CONTROL.search(name):
            names[id] = "\\" + _SPACE_OR_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", name)
    for role, name in (("unk", UNKNOWN), ("sep", END)):
        id = tokenizer.id(role)
        if id >= 0:
            names[id] = name
    return names


class _LineFormatter:
    """Turns n-grams of the trie into lines. The trie has the end token where ARPA has `<s>`."""

    def __init__(self, levels: list[TrieLevel], tokenizer: TextTokenizer):
        self._levels = levels
        self._end = tokenizer.id("sep")
        self._start = np.uint32(len(tokenizer))  # its name comes after those of the vocabulary
        self._has_unknown = tokenizer.id("unk") not in (-1, self._end)
        names = Ragged.of(pa.array([*arpa_names(tokenizer), START], pa.large_string()))
        self._names = Ragged(names.offsets, padded(names.values, 16))
        self._name_lengths = self._names.lengths.astype(np.int32)
        ids = np.arange(len(tokenizer))
        self._one_token_histories = np.full(len(ids), -1)
        if len(levels) > 1:
            self._one_token_histories = levels[1].find_histories(np.zeros_like(ids), ids)

    def extra_unigram_lines(self) -> list[str]:
        """Returns the lines that the format requires and the vocabulary lacks."""
        start_line = f"{LOG_ZERO}\t{START}"
        history = self._one_token_histories[self._end]
        if history >= 0 and self._levels[1].log_backoffs[history]:
            start_line += f"\t{self._levels[1].log_backoffs[history]:.6f}"
        return [start_line] if self._has_unknown else [start_line, f"{LOG_ZERO}\t{UNKNOWN}"]

    def tasks(self, order: int, is_pruned: bool) -> Iterator[_Task]:
        """Without pruning, every n-gram that does not end a text is a history of the next level.

        Those that end in the same token then have the same order in both, so none is searched for.
        """
        tokens = self._levels[order - 1].tokens
        firsts = range(0, len(tokens), LINES_PER_TASK)
        if is_pruned or order in (1, len(self._levels)):
            yield from (_Task(first, None) for first in firsts)
            return
        next_history = self._one_token_histories
        for level in self._levels[2 : order + 1]:
            next_history = level.child_offsets[next_history].astype(np.int64)
        for first in firsts:
            predicted = tokens[first : first + LINES_PER_TASK]
            histories = np.empty(len(predicted), np.int64)
            _take_next(next_history, predicted, self._end, histories)
            yield _Task(first, histories)

    def lines(self, order: int, task: _Task) -> np.ndarray:
        """Returns the bytes of one task's lines."""
        level = self._levels[order - 1]
        first = task.first
        stop = min(first + LINES_PER_TASK, len(level.tokens))
        newest_first = self._ngram_tokens(order, first, stop)
        log_backoffs = self._log_backoffs(newest_first, task.own_histories)
        words = np.stack(newest_first[::-1])  # [word, line]
        if order > 1:
            words[0, words[0] == self._end] = self._start
        name_bytes = _total_length(words.ravel(), self._name_lengths)
        max_bytes = 16 + 24 * (stop - first) + words.size + name_bytes
        out = np.empty(max_bytes, np.uint8)
        size = _write_lines(out, level.log_probs[first:stop], words, log_backoffs, *self._names)
        return out[:size]

    def _ngram_tokens(self, order: int, first: int, stop: int) -> list[np.ndarray]:
        """Walks up the trie. Returns the predicted tokens, and then ever older ones."""
        predicted = self._levels[order - 1].tokens[first:stop]
        first_history, histories = _groups_of(self._levels[order - 1].ngram_offsets, first, stop)
        oldest_first = []
        for level in reversed(self._levels[1:order]):
            history_stop = first_history + histories[-1] + 1
            oldest_first.append(level.oldest_tokens[first_history:history_stop][histories])
            first_history, parents = _groups_of(level.child_offsets, first_history, history_stop)
            histories = parents[histories]
        return [predicted, *reversed(oldest_first)]

    def _log_backoffs(
        self, newest_first: list[np.ndarray], histories: np.ndarray | None
    ) -> np.ndarray:
        """An n-gram's backoff weight is that of the history that has the same tokens."""
        order = len(newest_first)
        predicted, *older = newest_first
        log_backoffs = np.zeros(len(predicted), np.float32)
        if order == len(self._levels):
            return log_backoffs
        if histories is None:
            histories = np.where(predicted == self._end, -1, self._one_token_histories[predicted])
            for level, tokens in zip(self._levels[2:], older, strict=False):
                histories = level.find_histories(histories, tokens)
        is_history = histories >= 0
        log_backoffs[is_history] = self._levels[order].log_backoffs[histories[is_history]]
        return log_backoffs


def _groups_of(offsets: np.ndarray, first: int, stop: int) -> tuple[int, np.ndarray]:
    """For a range of entries, returns the first one's group, and each one's relative to that."""
    ends = np.array([first, stop - 1], offsets.dtype)
    low, high = np.searchsorted(offsets, ends, "right") - 1
    edges = offsets[low : high + 2].astype(np.int64).clip(first, stop)
    return int(low), np.arange(high + 1 - low).repeat(np.diff(edges))


@bare_kernel
def _take_next(next_by_token: np.ndarray, tokens: np.ndarray, end: int, out: np.ndarray) -> None:
    for index, token in enumerate(tokens):
        out[index] = -1 if token == end else next_by_token[token]
        next_by_token[token] += 1


@bare_kernel
def _total_length(words: np.ndarray, lengths: np.ndarray) -> int:
    total = 0
    for word in words:
        total += lengths[word]
    return int(total)


@bare_kernel
def _write_lines(
    out: np.ndarray,
    log_probs: np.ndarray,
    words: np.ndarray,
    log_backoffs: np.ndarray,
    name_offsets: np.ndarray,
    name_bytes: np.ndarray,
) -> int:
    """Returns how many bytes it wrote. Most names fit in the 16 bytes that are always copied."""
    at = 0
    for line in range(len(log_probs)):
        at = _write_number(out, at, min(log_probs[line], 0))
        for position in range(len(words)):
            word = words[position, line]
            start = name_offsets[word]
            length = name_offsets[word + 1] - start
            out[at] = _SPACE if position else _TAB
            store_word(out, at + 1, load_word(name_bytes, start))
            store_word(out, at + 9, load_word(name_bytes, start + 8))
            if length > 16:
                for step in range(16, length, 8):
                    store_word(out, at + 1 + step, load_word(name_bytes, start + step))
            at += 1 + length
        if log_backoffs[line]:
            out[at] = _TAB
            at = _write_number(out, at + 1, log_backoffs[line])
        out[at] = _NEWLINE
        at += 1
    return at


@helper
def _write_number(out: np.ndarray, at: int, value: float) -> int:
    """Writes six decimals, and returns the position after them.

    To avoid branches, the sign and the tens are always written, and overwritten if not needed.
    """
    millionths = int(min(abs(np.float64(value)), -LOG_ZERO) * 1e6 + 0.5)
    whole, fraction = divmod(millionths, 1_000_000)
    out[at] = _MINUS
    at += value < 0
    out[at] = _THREE_DIGITS[whole] >> 8 & 255
    at += whole >= 10
    units = _THREE_DIGITS[whole] >> 16
    decimals = _THREE_DIGITS[fraction // 1000] << 16 | _THREE_DIGITS[fraction % 1000] << 40
    store_word(out, at, np.uint64(units | _POINT << 8 | decimals))
    return at + 8
