"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class TextmillError(Exception):
    """A mistake in the recipe, the data or the command. The message names cause and remedy."""


class PassingFault(TextmillError):
    """A store, a node or the network failed. The same work may well succeed a little later."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them if none is near."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
