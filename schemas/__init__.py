"""What is agreed: the recipe, the stages' settings, Arrow schemas and the workspace on disk."""

from typing import TYPE_CHECKING

from .errors import TextmillError
from .lazy import exports

if TYPE_CHECKING:
    from .artifacts import Part
    from .recipe import Recipe
    from .settings import Cooccurrence, Corpus, Masks, Tokenizer, Words

__all__ = [
    "Cooccurrence",
    "Corpus",
    "Masks",
    "Part",
    "Recipe",
    "TextmillError",
    "Tokenizer",
    "Words",
]

__getattr__ = exports(
    __name__,
    {"Part": ".artifacts", "Recipe": ".recipe"}
    | dict.fromkeys(("Cooccurrence", "Corpus", "Masks", "Tokenizer", "Words"), ".settings"),
)
