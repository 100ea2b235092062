"""Explains why a word such as `IL-2` is in no vocabulary, and which `words.split` would keep it."""

import regex

from ...schemas.config.patterns import TimedPattern
from ...transforms.text.words.orthography import Orthography, Role


def split_advice(word: str, split: str, orthography: Orthography) -> str:
    """A sentence or two, or nothing if `split` leaves the word whole. It has no white space."""
    pieces = _pieces(word, split, orthography)
    if pieces == [word]:
        return ""
    outcome = f"reads {word!r} as {' '.join(pieces)!r}" if pieces else f"drops {word!r}"
    quoted_split = _split_that_keeps(word).replace("'", "''")
    return (
        f"The model's words.split {outcome}. To keep such words whole, train it again with "
        f"`words: {{split: '{quoted_split}'}}` in the recipe."
    )


def _pieces(word: str, split: str, orthography: Orthography) -> list[str]:
    if split == "whitespace":
        return [word]
    if split == "unicode":
        return "".join(" " if orthography.role(c) is Role.OTHER else c for c in word).split()
    spans = TimedPattern(split, "words.split").spans(word)
    return [word[start:end] for start, end in spans if end > start]


def _split_that_keeps(word: str) -> str:
    """Unlike `whitespace`, the pattern still takes a comma or a full stop off the word's end."""
    marks = "".join(map(regex.escape, sorted(set(regex.findall(r"\W", word)))))
    if not marks:
        return r"\w+"
    before = f"[{marks}]*" if regex.match(r"\W", word) else ""
    after = f"[{marks}]*" if regex.match(r"\W", word[-1]) else ""
    pattern = rf"{before}\w+(?:[{marks}]+\w+)*{after}"
    return pattern if regex.search(r"\w", word) else "whitespace"
