"""The table of data stages, and the node that stands for one, or for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ... import transforms
from ...schemas.config.knowledge import KnowledgeBaseSettings
from ...schemas.config.recipe import Recipe
from ...schemas.config.refresh import Replay
from ...schemas.config.settings import Cooccurrence, Mix, Normalization, Settings, Splitting, Window
from ...schemas.config.tokens import Init, Lexicon, Masks, Tokenizer
from ...schemas.errors import TextmillError
from ...schemas.methods.language import NgramSettings, Order
from ...schemas.methods.neural import SIZES, NeuralSettings, WarmStartSettings
from ...schemas.workspace.workspace import MODEL
from ...trainers.declarations import Method
from ...trainers.methods import METHODS, method_of

WHOLE = ("",)


class Stage(NamedTuple):
    needs: tuple[str, ...]
    transform: str  # its exported name
    # From the recipe and the model that needs the stage: the transform's arguments, and its key.
    settings: Callable[[Recipe, Any], dict[str, Settings]]
    # What a generation keeps of it: the files whose names start so, or with `WHOLE` all of it.
    ids: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()  # the keys of `knowledge` whose files it reads


def _corpus(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"corpus": recipe.corpus}


def _mix(recipe: Recipe) -> dict[str, Settings]:
    return {"mix": Mix(weights=weights)} if (weights := recipe.corpus.weights) else {}


def _cooccurrence(recipe: Recipe, model: Any) -> dict[str, Settings]:
    keys = {key: getattr(model, key) for key in Cooccurrence.model_fields if hasattr(model, key)}
    return {"settings": Cooccurrence(**keys), **_mix(recipe)}


def _phrases(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"words": recipe.resolved_words, "ngrams": recipe.ngrams}


def _origin(recipe: Recipe, model: Any) -> Any:
    """The model that this one goes on from, through any others above it, or else itself."""
    return _origin(recipe, above) if (above := _above(recipe, model)) else model


def _above(recipe: Recipe, model: Any) -> Any:
    return recipe.models.get(model.init or "") if isinstance(model, WarmStartSettings) else None


def _init(recipe: Recipe, model: Any) -> dict[str, Settings]:
    if name := getattr(_origin(recipe, model), "init", None):
        return {"init": Init(name=name, weights=True)}
    if not recipe.tokenizer.pretrained:
        raise TextmillError("No model has an init from outside, and no tokenizer is pretrained.")
    return {"init": Init(name=recipe.tokenizer.pretrained, weights=False)}


def _tagger(recipe: Recipe, _: Any) -> dict[str, Settings]:
    if not recipe.knowledge.tagger:
        raise TextmillError("The recipe names no knowledge.tagger.")
    return {"init": Init(name=recipe.knowledge.tagger, weights=True)}


def _entities(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"settings": recipe.knowledge.only(KnowledgeBaseSettings)}


def _linker(recipe: Recipe, model: Any) -> dict[str, Settings]:
    text = Normalization(normalize=recipe.corpus.normalize)
    return {"settings": recipe.knowledge, "text": text, **_shards(recipe, model)}


def _anchors(recipe: Recipe, model: Any) -> dict[str, Settings]:
    return {"words": recipe.resolved_words, "reach": Window(window=model.window if model else 5)}


def _given_tokenizer(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"settings": Tokenizer(add_words=recipe.tokenizer.add_words)}


def _lexicon(_: Recipe, model: Any) -> dict[str, Settings]:
    return {
        "settings": Lexicon(**model.model_dump(include=set(Lexicon.model_fields)) if model else {})
    }


def _tokenizer(recipe: Recipe, model: Any) -> dict[str, Settings]:
    origin = _origin(recipe, model)
    suited = SIZES[origin.size].vocabulary if isinstance(origin, NeuralSettings) else None
    settings = recipe.tokenizer.model_copy(
        update={"size": recipe.tokenizer.size or suited, "add_words": 0}
    )
    return {"settings": settings, "text": Normalization(normalize=recipe.corpus.normalize)}


def _word_list(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {
        "words": recipe.resolved_words,
        "text": Normalization(normalize=recipe.corpus.normalize),
    }


def _order(_: Recipe, model: NgramSettings) -> dict[str, Settings]:
    return {"settings": Order(order=model.order)}


def _shards(recipe: Recipe, _: Any) -> dict[str, Settings]:
    fields = recipe.resolved_words.model_dump(include=set(Splitting.model_fields))
    return {"words": Splitting(**fields)}


def _masks(recipe: Recipe, model: Any) -> dict[str, Settings]:
    model = model or METHODS["spanbert"].settings()
    masks = Masks(**model.masks(), rows=model.rows, seed=recipe.seed)
    return {"settings": masks, **_mix(recipe)}


STAGES = {
    "documents": Stage((), "ReadDocuments", _corpus),
    "entities": Stage((), "ReadEntities", _entities, ("ids-",), tables=("entities", "triples")),
    "tagger": Stage((), "", _tagger),
    "mentions": Stage(
        ("documents", "entities"), "LinkMentions", _linker, ("words",), ("mentions",)
    ),
    "chunks": Stage(("documents",), "CutChunks", lambda *_: {}),
    "words": Stage(
        ("chunks",), "CountWords", lambda r, _: {"settings": r.resolved_words}, ("spellings",)
    ),
    "lines": Stage(("chunks", "words"), "EncodeLines", lambda r, _: {"words": r.resolved_words}),
    "anchors": Stage(("documents", "chunks", "lines", "mentions"), "CollectAnchors", _anchors),
    "ngrams": Stage(("lines",), "CountNgrams", lambda r, _: {"settings": r.ngrams}),
    "phrases": Stage(("lines", "ngrams"), "JoinPhrases", _phrases, ("spellings", "chosen")),
    "cooccurrence": Stage(("lines",), "CountCooccurrences", _cooccurrence),
    "init": Stage((), "", _init),
    "tokenizer": Stage(("chunks",), "TrainTokenizer", _tokenizer, WHOLE),
    "shards": Stage(("chunks", "tokenizer"), "EncodeShards", _shards),
    "lexicon": Stage(("shards", "tokenizer"), "MineLexicon", _lexicon, WHOLE),
    "masks": Stage(("shards", "tokenizer"), "MaskSpans", _masks),
}
INIT, TAGGER, MASKS, LABELS = "init", "tagger", "masks", "labels"
FETCHED = (INIT, TAGGER)  # by the run itself, with no Beam job
# What a node calls a model that it needs.
VECTORS, RERANKER, BASELINE = "vectors", "reranker", "baseline"


def stage_for(name: str, recipe: Recipe, model: Any) -> Stage:
    """Some stages take another form for some recipes and models."""
    stage, knowledge = STAGES[name], recipe.knowledge
    reads = method_of(model).needs if model else ()
    if name == "documents" and not recipe.corpus.sources:
        raise TextmillError("corpus: this key is required. Only transe does without any text.")
    if name == "entities" and knowledge.reads_the_corpus:
        return stage._replace(needs=("documents",))
    if name == "mentions":
        if not (knowledge.is_given or any(map(_reads_mentions, recipe.models.values()))):
            return Stage(("documents",), "ResolveMentions", lambda *_: {})
        networks = [TAGGER] * bool(knowledge.tagger) + [RERANKER] * bool(knowledge.reranker)
        return stage._replace(needs=(*stage.needs, *networks))
    if name == "ngrams" and isinstance(model, NgramSettings):
        return Stage(("shards", "tokenizer"), "CountHistories", _order)
    init, tokens = (getattr(_origin(recipe, model), key, None) for key in ("init", "tokens"))
    if name == "tokenizer" and tokens == "words" and not init:
        return Stage(("words",), "ListWords", _word_list)  # the words' ids are the ones to keep
    if name == "tokenizer" and (recipe.tokenizer.pretrained or init):
        return Stage((INIT, "chunks"), "ImportTokenizer", _given_tokenizer, WHOLE)
    if (more := {"masks": "lexicon", "shards": "mentions"}.get(name)) and more in reads:
        return stage._replace(needs=(*stage.needs, more))
    return stage


def _reads_mentions(model: Any) -> bool:
    return "mentions" in method_of(model).needs


@dataclass(eq=False)
class Node:
    """A model, or a stage with particular settings. Models with equal needs share their nodes."""

    stage: str
    settings: dict[str, Any]
    needs: dict[str, "Node"]
    users: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    exported: str = ""  # the name of its transform
    tables: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    gate: "Node | None" = None  # of a model: itself on the task that a refresh is judged on

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def method(self) -> Method:
        return method_of(self.settings["model"])

    @property
    def has_vectors(self) -> bool:
        return self.method.kind in ("vectors", "entities")

    @property
    def has_words(self) -> bool:
        return "lines" in self.method.needs

    @property
    def upstream(self) -> dict[str, "Node"]:
        """The data stages that it rests on, by their kind."""
        own = [need for need in self.needs.values() if need.stage != MODEL]
        found = {stage: node for need in own for stage, node in need.upstream.items()}
        return found | {need.stage: need for need in own}

    def transform(self, **arguments: Any) -> Any:
        return getattr(transforms, self.exported)(**self.settings | arguments)


def replaying(model: Node, recipe: Recipe, replay: Replay) -> Node:
    """The masks with which a network goes on."""
    masks, own = model.needs[MASKS], model.settings["model"].continued(recipe.refresh)
    names = [f"{MASKS}@{model.name}"] if len(masks.names) > 1 else masks.names
    return replace(masks, settings=_masks(recipe, own) | {"replay": replay}, names=names)
