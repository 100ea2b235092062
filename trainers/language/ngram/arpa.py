"""`model.arpa`, the text format that KenLM, SRILM and speech recognisers read."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import Ragged, padded
from ....transforms.text.kernels.jit import bare_kernel, helper, load_word, store_word
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...threads import in_turn
from .trie import Tier

FILE = "model.arpa"
START, END, UNKNOWN = "<s>", "</s>", "<unk>"
LINES = 1 << 16  # at a time
NEVER = -99.0
# The three digits of each number below 1,000, with the first in the lowest byte.
_THREE = np.array([int.from_bytes(b"%03d" % n, "little") for n in range(1000)])
_AWKWARD = re.compile(r"[\0- \x7f]")


def write_arpa(path: Path, tiers: list[Tier], tokens: TextTokenizer, threads: int) -> None:
    names = Ragged.of(pa.array([*names_of(tokens), START], pa.large_string()))
    end = tokens.id("sep")
    names, start = Ragged(names.offsets, padded(names.values)), len(tokens)
    ids, sizes = np.arange(len(tokens)), names.lengths.astype(np.int32)
    alone = tiers[1].extend(0 * ids, ids) if len(tiers) > 1 else np.full(len(ids), -1)

    def lines(order: int, first: int) -> np.ndarray:
        tier, last = tiers[order - 1], min(first + LINES, len(tiers[order - 1].tokens))
        words, (low, owners) = [tier.tokens[first:last]], _owners(tier.starts, first, last)
        for shorter in tiers[order - 1 : 0 : -1]:
            size = owners[-1] + 1
            words.insert(1, shorter.oldest[low : low + size][owners])
            low, parents = _owners(shorter.children, low, low + size)
            owners = parents[owners]
        backoffs = np.zeros(last - first, np.float32)
        if order < len(tiers):  # an n-gram's weight is that of the history that it is
            own = np.where(words[0] == end, -1, alone[words[0]])
            for longer, older in zip(tiers[2:], words[1:], strict=False):
                own = longer.extend(own, older)
            backoffs[own >= 0] = tiers[order].backoffs[own[own >= 0]]
        if order > 1:
            words[-1] = np.where(words[-1] == end, np.uint32(start), words[-1])
        return _print(tier.chances[first:last], np.stack(words[::-1]), backoffs, names, sizes)

    opening = tiers[1].backoffs[alone[end]] if alone[end] >= 0 else 0
    more = [f"{NEVER}\t{START}" + f"\t{opening:.6f}" * bool(opening)]
    more += [f"{NEVER}\t{UNKNOWN}"] * (tokens.id("unk") in (-1, end))
    with path.open("wb") as file:
        counts = [len(tiers[0].tokens) + len(more), *(len(tier.tokens) for tier in tiers[1:])]
        header = ["\\data\\", *(f"ngram {order}={n}" for order, n in enumerate(counts, 1)), ""]
        file.write("\n".join(header).encode())
        for order, tier in enumerate(tiers, 1):
            file.write("\n".join(["", f"\\{order}-grams:", *more * (order == 1), ""]).encode())
            tasks = ((order, first) for first in range(0, len(tier.tokens), LINES))
            file.writelines(text.data for text in in_turn(lambda t: lines(*t), tasks, threads))
        file.write(b"\n\\end\\\n")


def names_of(tokens: TextTokenizer) -> list[str]:
    """None has a space in it, or is by chance one of the format's own."""
    names = [tokens.tokenizer.id_to_token(id) or f"<{id}>" for id in range(len(tokens))]
    for id, name in enumerate(names):
        if name in (START, END, UNKNOWN) or _AWKWARD.search(name):
            names[id] = "\\" + _AWKWARD.sub(lambda found: f"\\x{ord(found[0]):02x}", name)
    for role, name in (("unk", UNKNOWN), ("sep", END)):
        if (id := tokens.id(role)) >= 0:
            names[id] = name
    return names


def _owners(starts: np.ndarray, first: int, last: int) -> tuple[int, np.ndarray]:
    """Of the entries from first to last: the first one's owner, and each one's from there on."""
    low, high = np.searchsorted(starts, np.array([first, last - 1], starts.dtype), "right") - 1
    edges = starts[low : high + 2].astype(np.int64).clip(first, last)
    return int(low), np.arange(high + 1 - low).repeat(np.diff(edges))


def _print(
    chances: np.ndarray, words: np.ndarray, backoffs: np.ndarray, names: Ragged, sizes: np.ndarray
) -> np.ndarray:
    out = np.empty(8 + 24 * len(chances) + words.size + sizes[words].sum(), np.uint8)
    return out[: _fill(out, chances, words, backoffs, *names)]


@bare_kernel
def _fill(
    out: np.ndarray,
    chances: np.ndarray,
    words: np.ndarray,
    backoffs: np.ndarray,
    offsets: np.ndarray,
    letters: np.ndarray,
) -> int:
    at = 0
    for line in range(len(chances)):
        at = _number(out, at, min(chances[line], 0))
        for place in range(len(words)):
            out[at], word = 32 if place else 9, words[place, line]
            start, length = offsets[word], offsets[word + 1] - offsets[word]
            store_word(out, at + 1, load_word(letters, start))
            for step in range(8, length, 8):
                store_word(out, at + 1 + step, load_word(letters, start + step))
            at += 1 + length
        if backoffs[line]:
            out[at] = 9
            at = _number(out, at + 1, backoffs[line])
        out[at], at = 10, at + 1
    return at


@helper
def _number(out: np.ndarray, at: int, value: float) -> int:
    """With six decimals."""
    whole, rest = divmod(int(min(abs(np.float64(value)), -NEVER) * 1e6 + 0.5), 1_000_000)
    out[at] = 45
    at += value < 0
    out[at] = _THREE[whole] >> 8 & 255
    at += whole >= 10
    decimals = _THREE[rest // 1000] << 16 | _THREE[rest % 1000] << 40
    store_word(out, at, np.uint64(_THREE[whole] >> 16 | 46 << 8 | decimals))
    return at + 8
