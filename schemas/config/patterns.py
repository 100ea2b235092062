"""Runs a user's regular expression so that it can neither fill the memory nor run for ever."""

import re
import time

import regex

from ..errors import TextmillError

MAX_PATTERN_LENGTH = 10_000  # characters
MAX_UNROLLED_LENGTH = 100_000  # characters, once counts such as {3} are written out
SPARE_SECONDS = 3.0
SECONDS_PER_CHARACTER = 1e-4

_ITEM = re.compile(r"\{(?P<count>\d+)(?:,\d*)?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def check_pattern(pattern: str) -> None:
    """Raises `ValueError` if the pattern is invalid, or too large to compile."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_PATTERN_LENGTH:,} characters")
    if _unrolled_length(pattern) > MAX_UNROLLED_LENGTH:
        raise ValueError(
            f"its counts in braces ask for more than the limit of {MAX_UNROLLED_LENGTH:,} "
            "characters. "
            "Lower them, or use + or *"
        )
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
    except RecursionError:
        raise ValueError("its groups are nested too deeply. Write it flatter") from None


def _unrolled_length(pattern: str) -> int:
    """Estimates the compiled size: `regex` copies an item for each time that it must occur."""
    open_groups = [0]  # the length so far of each group that is open
    last_length = 0  # of the previous item, which a count repeats
    for item in _ITEM.finditer(pattern):
        if item["count"]:
            copies = max(1, int(item["count"][:10]))
            open_groups[-1] += last_length * (copies - 1)
            last_length *= copies
        elif item[0] == "(":
            open_groups.append(0)
        else:
            closes_a_group = item[0] == ")" and len(open_groups) > 1
            last_length = open_groups.pop() if closes_a_group else 1
            open_groups[-1] += last_length
    return sum(open_groups)


class TimedPattern:
    """A compiled pattern with a budget of processor time, which works as a token bucket.

    Each character of text adds `SECONDS_PER_CHARACTER`, and up to `SPARE_SECONDS` carry over from
    one text to the next. `key` is the recipe's key, for the error.
    """

    def __init__(self, pattern: str, key: str):
        self._pattern = regex.compile(pattern)
        self._key = key
        self._seconds_left = SPARE_SECONDS

    def spans(self, text: str) -> list[tuple[int, int]]:
        allowed = self._seconds_left + SECONDS_PER_CHARACTER * len(text)
        started = time.thread_time()
        try:
            # The timeout counts the processor time of all threads, so the GIL is held meanwhile.
            matches = list(self._pattern.finditer(text, concurrent=False, timeout=allowed))
        except (TimeoutError, MemoryError):
            raise self._too_slow(text) from None
        self._seconds_left = min(SPARE_SECONDS, allowed - (time.thread_time() - started))
        if self._seconds_left <= 0:
            raise self._too_slow(text)
        return [match.span() for match in matches]

    def _too_slow(self, text: str) -> TextmillError:
        return TextmillError(
            f"{self._key}: {self._pattern.pattern!r} backtracks too much on a word of "
            f"{len(text):,} characters, and took over the limit of {SPARE_SECONDS:g} seconds. "
            "Rewrite it so that a repeated group can match a text in only one way, or make the "
            "repeat possessive, as in (a|b)++."
        )
