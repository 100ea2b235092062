"""The steps of `corpus.steps`. A step takes a text, and returns a text or None to drop it."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import regex

from ....schemas.config.corpus import CorpusStep
from ....schemas.config.patterns import SECONDS_PER_CHARACTER, SPARE_SECONDS, check_pattern
from ....schemas.errors import TextmillError, suggest
from ....schemas.plugins import PluginError, describe_plugin_error, is_reference, load_reference
from .languages import keep_languages

# The lookbehind keeps the search linear on long runs of letters.
_EMAIL = regex.compile(
    r"(?<![\w.%+'-])['.]*+\K[\w.%+'-]++@(?:[\w-]++\.)+\p{L}{2,}+", regex.VERSION0
)
_PHONE = regex.compile(
    r"""
    (?<![\w+]|\d[.,/-])
    (?:
        \+\d{1,3} (?:[ .-]?\(\d{1,4}\))? (?:[ ./-]?\d){6,12}        # +44 (0)20 7946 0958
      | (?:1[ .-])? (?:\(\d{3}\)[ ]?|\d{3}[ .-]) \d{3}[ .-]\d{4}    # (202) 555-0143
      | (?!\d\d?[./-]\d\d?[./-]\d{4})                               # but no date
        (?:\(0\d{1,4}\)|0[1-9]) (?:[ ./-]?\d){7,10}                 # 020 7946 0958
    )
    (?!\d|[.,]\d)
    """.replace("[ ", r"[\x20\xa0"),
    regex.VERBOSE | regex.ASCII,
)


def replace(text: str, pattern: str, replacement: str) -> str:
    """Replaces each match of a regular expression. The replacement may name groups, as in \\1."""
    seconds = SPARE_SECONDS + SECONDS_PER_CHARACTER * len(text)
    try:
        return _compiled(str(pattern)).sub(str(replacement), text, timeout=seconds)
    except TimeoutError:
        raise ValueError(
            f"{pattern!r} backtracks too much, and took over {seconds:.0f} s"
        ) from None


def remove(text: str, pattern: str) -> str:
    """Removes each match of a regular expression."""
    return replace(text, pattern, "")


def mask_emails(text: str, replacement: str = "<email>") -> str:
    return _EMAIL.sub(lambda _: str(replacement), text) if "@" in text else text


def mask_phones(text: str, replacement: str = "<phone>") -> str:
    """International numbers, North American ones with separators, and those that start with 0."""
    return _PHONE.sub(lambda _: str(replacement), text)


STEPS: dict[str, Callable[..., str | None]] = {
    "remove": remove,
    "replace": replace,
    "mask_emails": mask_emails,
    "mask_phones": mask_phones,
    "keep_languages": keep_languages,
}


class TextSteps:
    """A recipe's steps, ready to be applied. The constructor refuses bad names and options."""

    def __init__(self, steps: Sequence[CorpusStep]):
        self._functions = [(step.step, _function_of(step)) for step in steps]

    def __bool__(self) -> bool:
        return bool(self._functions)

    def apply(self, text: str, document: str) -> tuple[str, str | None]:
        """Returns the text after all steps, and the name of the step that dropped it, if any."""
        for name, function in self._functions:
            try:
                result = function(text)
                if result is None:
                    return "", name
                if not isinstance(result, str):
                    raise TypeError(f"it returned a {type(result).__name__}, and not a str or None")
                result.encode()  # A lone surrogate must fail here, and not in a later stage.
            except Exception as error:
                cause = describe_plugin_error(error, name)
                raise PluginError(f"corpus.steps: {name} failed on {document}: {cause}") from error
            text = result
        return text, None


def _function_of(step: CorpusStep) -> Callable[[str], str | None]:
    name = step.step
    if not is_reference(name) and name not in STEPS:
        raise TextmillError(
            f"corpus.steps: unknown step {name!r}. {suggest(name, STEPS)} Name one of your own "
            "as module:function."
        )
    function = STEPS.get(name) or load_reference(name)
    try:
        inspect.signature(function).bind("", **step.options)
        if name in STEPS:
            function("", **step.options)  # This compiles its pattern.
    except (TypeError, ValueError) as error:
        raise TextmillError(f"corpus.steps: {name}: {error}.") from None
    return partial(function, **step.options)


@lru_cache(256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    check_pattern(pattern)
    return regex.compile(pattern)
