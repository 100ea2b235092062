"""A user's regular expression, which must neither fill the memory nor run for ever."""

import re
import time

import regex

from ..errors import TextmillError

LONGEST_PATTERN = 10_000  # characters
MOST_UNROLLED = 100_000  # characters, once counts such as {3} are written out
SPARE_SECONDS, SECONDS_PER_CHARACTER = 3.0, 1e-4

_ITEM = re.compile(r"\{(?P<count>\d+)(?:,\d*)?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def check_pattern(pattern: str) -> None:
    """Raises ValueError."""
    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"it is longer than the limit of {LONGEST_PATTERN:,} characters")
    if _unrolled_size(pattern) > MOST_UNROLLED:
        raise ValueError(
            f"its counts in braces ask for more than the limit of {MOST_UNROLLED:,} characters. "
            "Lower them, or use + or *"
        )
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
    except RecursionError:
        raise ValueError("its groups are nested too deeply. Write it flatter") from None


def _unrolled_size(pattern: str) -> int:
    """The library compiles a copy of an item for each time that it must occur."""
    groups, last = [0], 0  # the sizes of the open groups, and that of the last item
    for item in _ITEM.finditer(pattern):
        if item["count"]:
            copies = max(1, int(item["count"][:10]))
            groups[-1] += last * (copies - 1)
            last *= copies
        elif item[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if item[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


class TimedPattern:
    """Each character earns some time, and `SPARE_SECONDS` can be saved up or borrowed."""

    def __init__(self, pattern: str, key: str):
        self._pattern, self._key = regex.compile(pattern), key
        self._seconds_left = SPARE_SECONDS

    def spans(self, text: str) -> list[tuple[int, int]]:
        allowed = self._seconds_left + SECONDS_PER_CHARACTER * len(text)
        started = time.thread_time()
        try:
            # The timeout counts the processor time of all threads, so the others are kept waiting.
            found = list(self._pattern.finditer(text, concurrent=False, timeout=allowed))
        except (TimeoutError, MemoryError):
            raise self._too_slow(text) from None
        self._seconds_left = min(SPARE_SECONDS, allowed - (time.thread_time() - started))
        if self._seconds_left <= 0:
            raise self._too_slow(text)
        return [match.span() for match in found]

    def _too_slow(self, text: str) -> TextmillError:
        return TextmillError(
            f"{self._key}: {self._pattern.pattern!r} backtracks too much on a word of "
            f"{len(text):,} characters, and took over the limit of {SPARE_SECONDS:g} seconds. "
            "Rewrite it so that a repeated group can match a text in only one way, or make the "
            "repeat possessive, as in (a|b)++."
        )
