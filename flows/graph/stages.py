"""The table of data stages: what each needs, its transform, and its settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...schemas.config.knowledge import KnowledgeBaseSettings
from ...schemas.config.recipe import Recipe
from ...schemas.config.refresh import Replay
from ...schemas.config.settings import (
    Cooccurrence,
    Mix,
    ModelSettings,
    Normalization,
    Settings,
    Window,
    WordSplitting,
)
from ...schemas.config.tokens import CheckpointImport, Lexicon, Masks, Tokenizer
from ...schemas.errors import TextmillError
from ...schemas.methods.encoders import DenoisingSettings, SpanBertSettings
from ...schemas.methods.language import NeuralLanguageSettings, NgramSettings, Order
from ...schemas.methods.neural import SIZES, NeuralSettings, WarmStartSettings
from ...schemas.methods.retrieval import SearchPairs
from ...trainers.methods import method_of
from .nodes import ALL_FILES, INIT, MASKS, RERANKER, SEARCH_PAIRS, TAGGER, Node

# The arguments of a stage's transform, which are also part of its key.
Arguments = dict[str, Settings]
# The model that needs a stage. There is none if the stage is asked for by its name.
User = ModelSettings | None


def _no_settings(recipe: Recipe, model: User) -> Arguments:
    return {}


@dataclass(frozen=True, kw_only=True)
class Stage:
    needs: tuple[str, ...] = ()
    transform: str = ""  # its name in `textmill.transforms`. Checkpoints are fetched without one
    settings: Callable[[Recipe, User], Arguments] = _no_settings
    ids: tuple[str, ...] = ()  # a generation keeps the files whose names start with these
    tables: tuple[str, ...] = ()  # the keys of `knowledge` whose files it reads


def _mix(recipe: Recipe) -> Arguments:
    weights = recipe.corpus.weights
    return {"mix": Mix(weights=weights)} if weights else {}


def _normalization(recipe: Recipe) -> Normalization:
    return Normalization(normalize=recipe.corpus.normalize)


def _lineage(recipe: Recipe, model: User) -> list[User]:
    """Follows `init` through the recipe's own models, to one that starts from none of them."""
    if isinstance(model, WarmStartSettings) and model.init in recipe.models:
        return [model, *_lineage(recipe, recipe.models[str(model.init)])]
    return [model]


def _first_ancestor(recipe: Recipe, model: User) -> User:
    return _lineage(recipe, model)[-1]


def _cooccurrence(recipe: Recipe, model: User) -> Arguments:
    keys = {key: getattr(model, key) for key in Cooccurrence.model_fields if hasattr(model, key)}
    return {"settings": Cooccurrence(**keys), **_mix(recipe)}


def _init(recipe: Recipe, model: User) -> Arguments:
    if name := getattr(_first_ancestor(recipe, model), "init", None):
        return {"init": CheckpointImport(name=name, weights=True)}
    if not recipe.tokenizer.pretrained:
        raise TextmillError("No model has an init from outside, and no tokenizer is pretrained.")
    return {"init": CheckpointImport(name=recipe.tokenizer.pretrained, weights=False)}


def _tagger(recipe: Recipe, model: User) -> Arguments:
    if not recipe.knowledge.tagger:
        raise TextmillError("The recipe names no knowledge.tagger.")
    return {"init": CheckpointImport(name=recipe.knowledge.tagger, weights=True)}


def _linker(recipe: Recipe, model: User) -> Arguments:
    return {"settings": recipe.knowledge, "text": _normalization(recipe), **_shards(recipe, model)}


def _anchors(recipe: Recipe, model: User) -> Arguments:
    return {"words": recipe.resolved_words, "reach": Window(window=getattr(model, "window", 5))}


def _lexicon(recipe: Recipe, model: User) -> Arguments:
    keys = model.model_dump(include=set(Lexicon.model_fields)) if model else {}
    return {"settings": Lexicon(**keys)}


def _tokenizer(recipe: Recipe, model: User) -> Arguments:
    size = recipe.tokenizer.size
    ancestor = _first_ancestor(recipe, model)
    if not size and isinstance(ancestor, NeuralSettings):
        size = SIZES[ancestor.size].vocabulary
    settings = recipe.tokenizer.model_copy(update={"size": size, "add_words": 0})
    return {"settings": settings, "text": _normalization(recipe)}


def _added_words(recipe: Recipe, model: User) -> Arguments:
    """A model has at least the words that the models which it starts from have added."""
    counts = [getattr(each, "add_words", 0) for each in _lineage(recipe, model)]
    return {"settings": Tokenizer(add_words=max(recipe.tokenizer.add_words, *counts))}


def _shards(recipe: Recipe, model: User) -> Arguments:
    keys = recipe.resolved_words.model_dump(include=set(WordSplitting.model_fields))
    return {"words": WordSplitting(**keys)}


def _masks(recipe: Recipe, model: User) -> Arguments:
    model = model or SpanBertSettings()
    if not isinstance(model, DenoisingSettings | NeuralLanguageSettings):
        raise TextmillError(
            f"{model.method_name} needs masks, so its settings must derive from those of an "
            "encoder, such as textmill.schemas.RobertaSettings."
        )
    masks = Masks(**model.masks(), rows=model.rows, epochs=model.epochs, seed=recipe.seed)
    return {"settings": masks, **_mix(recipe)}


def _search_pairs(recipe: Recipe, model: User) -> Arguments:
    language = getattr(model, "language", None) or recipe.language
    return {"settings": SearchPairs(language=language, seed=recipe.seed)}


STAGES = {
    "documents": Stage(
        transform="ReadDocuments", settings=lambda recipe, _: {"corpus": recipe.corpus}
    ),
    "entities": Stage(
        transform="ReadEntities",
        settings=lambda recipe, _: {"settings": recipe.knowledge.only(KnowledgeBaseSettings)},
        ids=("ids-",),
        tables=("entities", "triples"),
    ),
    "tagger": Stage(settings=_tagger),
    "mentions": Stage(
        needs=("documents", "entities"),
        transform="LinkMentions",
        settings=_linker,
        ids=("words",),
        tables=("mentions",),
    ),
    "chunks": Stage(needs=("documents",), transform="CutChunks"),
    "words": Stage(
        needs=("chunks",),
        transform="CountWords",
        settings=lambda recipe, _: {"settings": recipe.resolved_words},
        ids=("spellings",),
    ),
    "lines": Stage(
        needs=("chunks", "words"),
        transform="EncodeLines",
        settings=lambda recipe, _: {"words": recipe.resolved_words},
    ),
    "anchors": Stage(
        needs=("documents", "chunks", "lines", "mentions"),
        transform="CollectAnchors",
        settings=_anchors,
    ),
    "ngrams": Stage(
        needs=("lines",),
        transform="CountNgrams",
        settings=lambda recipe, _: {"settings": recipe.ngrams},
    ),
    "phrases": Stage(
        needs=("lines", "ngrams"),
        transform="JoinPhrases",
        settings=lambda recipe, _: {"words": recipe.resolved_words, "ngrams": recipe.ngrams},
        ids=("spellings", "chosen"),
    ),
    "cooccurrence": Stage(needs=("lines",), transform="CountCooccurrences", settings=_cooccurrence),
    "init": Stage(settings=_init),
    "tokenizer": Stage(
        needs=("chunks",), transform="TrainTokenizer", settings=_tokenizer, ids=ALL_FILES
    ),
    "shards": Stage(needs=("chunks", "tokenizer"), transform="EncodeShards", settings=_shards),
    "lexicon": Stage(
        needs=("shards", "tokenizer"), transform="MineLexicon", settings=_lexicon, ids=ALL_FILES
    ),
    "masks": Stage(needs=("shards", "tokenizer"), transform="MaskSpans", settings=_masks),
    SEARCH_PAIRS: Stage(needs=("documents",), transform="MakeSearchPairs", settings=_search_pairs),
}

# Other forms that some stages take.
_WIKI_LINKS = Stage(needs=("documents",), transform="ResolveMentions")
_PRETRAINED_TOKENIZER = Stage(
    needs=(INIT, "chunks"),
    transform="ImportTokenizer",
    settings=_added_words,
    ids=ALL_FILES,
)
_WORD_TOKENIZER = Stage(  # it pins no ids, since those of `words` are the ones to keep
    needs=("words",),
    transform="ListWords",
    settings=lambda recipe, _: {"words": recipe.resolved_words, "text": _normalization(recipe)},
)
# By stage, a further stage that it reads if its model does.
_OPTIONAL_NEEDS = {"masks": "lexicon", "shards": "mentions", SEARCH_PAIRS: "mentions"}


def stage_for(name: str, recipe: Recipe, model: User) -> Stage:
    """The form that a stage takes for this recipe and this model."""
    stage = STAGES[name]
    if name == "documents" and not recipe.corpus.sources:
        raise TextmillError("corpus: this key is required. Only transe does without any text.")
    if name == "entities" and recipe.knowledge.takes_entities_from_corpus:
        return replace(stage, needs=("documents",))
    if name == "mentions":
        return _mentions_stage(recipe)
    if name == "tokenizer":
        return _tokenizer_stage(recipe, model)
    if name == "ngrams" and isinstance(model, NgramSettings):
        order = Order(order=model.order)
        return Stage(
            needs=("shards", "tokenizer"),
            transform="CountHistories",
            settings=lambda *_: {"settings": order},
        )
    optional = _OPTIONAL_NEEDS.get(name)
    if model and optional and optional in _stages_read_by(model):
        return replace(stage, needs=(*stage.needs, optional))
    return stage


def _stages_read_by(model: ModelSettings) -> tuple[str, ...]:
    """A model that reads mentions only through another stage is published without a linker."""
    needs = method_of(model).needs
    return (*needs, "mentions") if getattr(model, "reads_mentions", False) else needs


def _mentions_stage(recipe: Recipe) -> Stage:
    knowledge = recipe.knowledge
    users = [*recipe.models.values(), *recipe.tasks.values()]
    is_read = any("mentions" in _stages_read_by(model) for model in users)
    if not (knowledge.is_configured or is_read):
        return _WIKI_LINKS
    needs = list(STAGES["mentions"].needs)
    if knowledge.tagger:
        needs.append(TAGGER)
    if knowledge.network:
        needs.append(RERANKER)
    return replace(STAGES["mentions"], needs=tuple(needs))


def _tokenizer_stage(recipe: Recipe, model: User) -> Stage:
    ancestor = _first_ancestor(recipe, model)
    has_init = bool(getattr(ancestor, "init", None))
    if getattr(ancestor, "tokens", None) == "words" and not has_init:
        return _WORD_TOKENIZER
    if not (has_init or recipe.tokenizer.pretrained):
        return STAGES["tokenizer"]
    if any(getattr(each, "adds_names", False) for each in _lineage(recipe, model)):
        return replace(_PRETRAINED_TOKENIZER, needs=(*_PRETRAINED_TOKENIZER.needs, "entities"))
    return _PRETRAINED_TOKENIZER


def replay_masks(model: Node, recipe: Recipe, replay: Replay) -> Node:
    """The masks on which a network is continued: new text, mixed with some of the old."""
    settings = _masks(recipe, model.model.continued(recipe.refresh)) | {"replay": replay}
    return _own_masks(model, settings)


def resized_masks(model: Node, recipe: Recipe) -> Node:
    """The masks of a network whose steps have become known since the graph was built."""
    return _own_masks(model, _masks(recipe, model.model))


def _own_masks(model: Node, settings: Arguments) -> Node:
    masks = model.needs[MASKS]
    names = [f"{MASKS}@{model.name}"] if len(masks.names) > 1 else masks.names
    return replace(masks, settings=settings, names=names)
