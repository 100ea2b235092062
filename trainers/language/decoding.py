"""Chooses token after token: greedily, by sampling, or by beam search."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...schemas.methods.language import DecodingSettings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer

# Holds some texts. Given the rows to go on with and their further ids, as [row, token], it gives
# the log probabilities of what comes next, as [row, vocabulary]. The first call starts the rows.
Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]
REPEAT = 4  # tokens in the n-grams whose repetition counts


def shaped(logs: np.ndarray, how: DecodingSettings) -> np.ndarray:
    """The probabilities that are sampled from: after the temperature, top-k and top-p, in turn."""
    chances = np.exp((logs.astype(np.float64) - logs.max()) / (how.temperature or 1))
    if how.top_k or how.top_p:
        order = np.argsort(-chances, kind="stable")
        sums = chances[order[: how.top_k]].cumsum()
        chances[order[1 + np.searchsorted(sums, (how.top_p or 1) * sums[-1] * (1 - 1e-9)) :]] = 0
    return chances / chances.sum()


def write(read: Reader, prompt: Sequence[int], how: DecodingSettings, end: int) -> Iterator[int]:
    """Up to the `end`, without it. A beam search gives nothing until it is over."""
    if how.beams > 1:
        yield from _search(read, prompt, how, end)
        return
    random, ids = np.random.default_rng(how.seed), np.array([prompt])
    for _ in range(how.max_tokens):
        [logs] = read(np.zeros(1, np.int64), ids)
        token = int(random.choice(len(logs), p=shaped(logs, how)) if how.samples else logs.argmax())
        if token == end:
            return
        yield token
        ids = np.array([[token]])


def write_greedily(read: Reader, prompts: np.ndarray, count: int) -> np.ndarray:
    """[row, count], and past any end."""
    written = [prompts]
    for _ in range(count):
        written.append(read(np.arange(len(prompts)), written[-1]).argmax(axis=1)[:, None])
    return np.concatenate(written[1:], axis=1)


def repeats(rows: np.ndarray) -> np.ndarray:
    """[row, start]: whether the n-gram that starts there has come before in its row."""
    grams = sliding_window_view(rows, REPEAT, axis=1)
    return np.tril((grams[:, :, None] == grams[:, None]).all(axis=3), -1).any(axis=2)


def spelled(tokens: TextTokenizer, ids: Iterator[int], opens: bool) -> Iterator[str]:
    """Pieces of text as they are complete. One that `opens` a text has no space before it."""
    so_far, shown, text = [], 0, ""
    for id in ids:
        so_far.append(id)
        text = tokens.spell(so_far).removeprefix(" " * opens)
        if len(text) > shown and not text.endswith("\ufffd"):  # a character may have more bytes
            yield text[shown:]
            shown = len(text)
    if len(text) > shown:
        yield text[shown:]


def _search(read: Reader, prompt: Sequence[int], how: DecodingSettings, end: int) -> list[int]:
    """It stops once the best open text, as it stands, would not be among the best finished ones."""
    rows, ids, sums = np.zeros(1, np.int64), np.array([prompt]), np.zeros(1, np.float32)
    texts, finished = np.zeros((1, 0), np.int64), list[tuple[float, list[int]]]()
    for length in range(1, how.max_tokens + 1):
        scores = sums[:, None] + read(rows, ids)
        best = np.argpartition(-scores, min(2 * how.beams, scores.size) - 1, axis=None)
        best = best[: 2 * how.beams]
        rows, tokens = np.divmod(best[np.argsort(-scores.flat[best])], scores.shape[1])
        sums, texts = scores[rows, tokens], np.column_stack([texts[rows], tokens])
        means = sums / np.float64(length) ** how.length_penalty
        ends = (tokens == end) | (length == how.max_tokens)
        finished += [(means[n], texts[n].tolist()) for n in np.flatnonzero(ends[: how.beams])]
        finished = sorted(finished, key=lambda text: -text[0])[: how.beams]
        going = np.flatnonzero(~ends)[: how.beams]
        if not len(going) or (len(finished) == how.beams and means[going[0]] <= finished[-1][0]):
            break
        rows, ids, sums, texts = rows[going], tokens[going, None], sums[going], texts[going]
    return [token for token in finished[0][1] if token != end]
