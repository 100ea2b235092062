"""What is agreed: the recipe, the stages' settings, Arrow schemas and the workspace on disk."""

from .artifacts import Part
from .errors import TextmillError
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
