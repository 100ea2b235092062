"""What is agreed: the recipe, the stages' settings, Arrow schemas and the workspace on disk."""

from typing import TYPE_CHECKING

from .errors import TextmillError
from .lazy import exports

if TYPE_CHECKING:
    from .artifacts import Part
    from .corpus import Corpus
    from .knowledge import Knowledge
    from .language import Order
    from .recipe import Recipe
    from .settings import Cooccurrence, Mix, Ngrams, Normalization, Window, Words
    from .tokens import Lexicon, Masks, Tokenizer

__all__ = [
    "Cooccurrence",
    "Corpus",
    "Knowledge",
    "Lexicon",
    "Masks",
    "Mix",
    "Ngrams",
    "Normalization",
    "Order",
    "Part",
    "Recipe",
    "TextmillError",
    "Tokenizer",
    "Window",
    "Words",
]

__getattr__ = exports(
    __name__,
    {"Corpus": ".corpus", "Knowledge": ".knowledge", "Part": ".artifacts", "Recipe": ".recipe"}
    | dict.fromkeys(
        ("Cooccurrence", "Mix", "Ngrams", "Normalization", "Window", "Words"), ".settings"
    )
    | dict.fromkeys(("Lexicon", "Masks", "Tokenizer"), ".tokens")
    | {"Order": ".language"},
)
