"""What is agreed: the recipe, the stages' settings, Arrow schemas and the workspace on disk."""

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
    "TaskSettings",
    "TextmillError",
    "Tokenizer",
    "Window",
    "Words",
]

__getattr__ = exports(
    __name__,
    {
        "Corpus": ".config.corpus",
        "Knowledge": ".config.knowledge",
        "Part": ".workspace.artifacts",
        "Recipe": ".config.recipe",
    }
    | dict.fromkeys(
        ("Cooccurrence", "Mix", "Ngrams", "Normalization", "Window", "Words"), ".config.settings"
    )
    | dict.fromkeys(("Lexicon", "Masks", "Tokenizer"), ".config.tokens")
    | dict.fromkeys(("ClassifySettings", "TaskSettings"), ".config.tasks")
    | {"Order": ".methods.language", "RobertaSettings": ".methods.encoders"},
)
