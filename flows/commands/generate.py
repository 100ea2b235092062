"""What `textmill generate` does."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.methods.language import DecodingSettings
from ...trainers.loading import load_writer
from ..report.formatting import printable


def print_writing(path: str, prompt: str, how: dict[str, Any], facts: Sequence[str]) -> None:
    """A language model's text follows the prompt. T5's stands alone."""
    DecodingSettings.checked(how)
    model = load_writer(path)
    for fact in facts:
        if not hasattr(model, "set_fact"):
            raise TextmillError(f"{path} has no graph. Only a kglm takes --fact.")
        if len(parts := [part.strip() for part in fact.split("|")]) != 3:
            raise TextmillError(f"--fact {fact!r} is not HEAD|RELATION|TAIL.")
        model.set_fact(*parts)
    prompt = prompt.rstrip(" ")  # a space belongs to the token after it
    pieces = model.stream(prompt, **how)
    for piece in chain([] if hasattr(model, "fill") else [prompt], pieces, "\n"):
        print(re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece), end="", flush=True)
