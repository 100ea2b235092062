"""Recognises where a text defines a short form, as in `Huntington disease (HD)`.

The long form is found as by Schwartz and Hearst (2003).
"""

import re
from collections.abc import Mapping, Sequence

from ..spans import Span

MAX_LONG_FORM = 150  # characters
MAX_FUNCTION_WORD = 3  # letters of a word that a short form may skip

SHORT_FORM = r"[^\W_][\w&.+-]{1,9}"
IN_BRACKETS = re.compile(rf"\s{{0,3}}[(\[]\s?({SHORT_FORM})\s?[)\];,]")
WORD = re.compile(r"[^\W_]+")
_CLAUSE_END = re.compile(r".*(?:[.;:!?]\s|\n\s*\n)", re.DOTALL)


def long_form_start(text: str, end: int, short_form: str) -> int | None:
    """Where the fewest words before `end` start that have the short form's letters in order."""
    if short_form.islower() or not any(map(str.isupper, short_form)):
        return None
    window_start = max(0, end - MAX_LONG_FORM)
    if clause_end := _CLAUSE_END.match(text, window_start, end):
        window_start = clause_end.end()
    # A few capitals have longer lower cases, which would move the offsets.
    window = text[window_start:end].replace("İ", "i").lower()
    first, *others = filter(str.isalnum, singular(short_form).replace("İ", "i").lower())
    at = len(window)
    for letter in reversed(others):
        at = window.rfind(letter, 0, max(at, 0))
    at = window.rfind(first, 0, max(at, 0))
    while at > 0 and window[at - 1].isalnum():
        at = window.rfind(first, 0, at)
    size = 1 + len(others)
    if at < 0 or not others or len(window[at:].split()) > min(size + 5, 2 * size):
        return None
    return window_start + at if len(window) - at > len(short_form) else None


def singular(short_form: str) -> str:
    is_plural = len(short_form) > 2 and short_form[-1] == "s" and not short_form[-2].islower()
    return short_form[:-1] if is_plural else short_form


def has_letters_of(short_form: str, name: str) -> bool:
    """Whether the name has all of its letters, in any order: `myotonic dystrophy (DM)`."""
    letters = [letter.lower() for letter in short_form if letter.isupper()]
    initials = [word[0] for word in WORD.findall(name.lower())]
    if len(letters) < 2 or letters[0] not in initials or any(map(str.isdigit, short_form)):
        return False
    return all(letter in name.lower() for letter in letters)


def has_initials_of(short_form: str, name: str) -> bool:
    """Whether it has the first letter of each of the name's words, but for the shortest."""
    words = WORD.findall(name.lower())
    return all(word[0] in short_form.lower() for word in words if len(word) > MAX_FUNCTION_WORD)


def is_made_of_initials(short_form: str, name: str) -> bool:
    initials = [word[0] for word in WORD.findall(name.lower())]
    return all(letter in initials for letter in short_form.lower() if letter.isalpha())


def long_forms_in(text: str, mentions: Sequence[Span]) -> dict[str, str]:
    """What each short form of a text stands for. A mention may be a long form in any order."""
    starts = {end: start for start, end in mentions}
    long_forms: dict[str, str] = {}
    for match in IN_BRACKETS.finditer(text):
        end = match.start()
        start = long_form_start(text, end, match[1])
        if end in starts and has_letters_of(match[1], text[starts[end] : end]):
            start = starts[end] if start is None else max(start, starts[end])
        if start is not None:
            long_forms.setdefault(singular(match[1]), text[start:end])
    return long_forms


def spelled_out(name: str, long_forms: Mapping[str, str]) -> str:
    """Replaces the short forms in a name, and drops any that only define it."""
    if not long_forms:
        return name
    name = IN_BRACKETS.sub(lambda match: "" if singular(match[1]) in long_forms else match[0], name)
    whole = long_forms.get(singular(name))
    return whole or WORD.sub(lambda word: long_forms.get(singular(word[0]), word[0]), name)
