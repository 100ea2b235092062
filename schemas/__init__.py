"""The shared definitions: the recipe, stage settings, Arrow schemas and the workspace format."""

from typing import TYPE_CHECKING

from .errors import TextmillError
from .lazy import exports

if TYPE_CHECKING:
    from .config.corpus import Corpus
    from .config.knowledge import Knowledge
    from .config.recipe import Recipe
    from .config.settings import Cooccurrence, Mix, Ngrams, Normalization, Window, Words
    from .config.tasks import ClassifySettings, TaskSettings
    from .config.tokens import Lexicon, Masks, Tokenizer
    from .methods.encoders import RobertaSettings
    from .methods.language import Order
    from .methods.retrieval import SearchPairs
    from .workspace.artifacts import Part

__all__ = [
    "ClassifySettings",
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
    "RobertaSettings",
    "SearchPairs",
    "TaskSettings",
    "TextmillError",
    "Tokenizer",
    "Window",
    "Words",
]

__getattr__ = exports(
    __name__,
    {
        "ClassifySettings": ".config.tasks",
        "Cooccurrence": ".config.settings",
        "Corpus": ".config.corpus",
        "Knowledge": ".config.knowledge",
        "Lexicon": ".config.tokens",
        "Masks": ".config.tokens",
        "Mix": ".config.settings",
        "Ngrams": ".config.settings",
        "Normalization": ".config.settings",
        "Order": ".methods.language",
        "Part": ".workspace.artifacts",
        "Recipe": ".config.recipe",
        "RobertaSettings": ".methods.encoders",
        "SearchPairs": ".methods.retrieval",
        "TaskSettings": ".config.tasks",
        "Tokenizer": ".config.tokens",
        "Window": ".config.settings",
        "Words": ".config.settings",
    },
)
