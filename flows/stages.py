"""The table of data stages, and the graph that a recipe's models make of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .. import transforms
from ..schemas.artifacts import fingerprint
from ..schemas.errors import TextmillError, suggest
from ..schemas.knowledge import Base
from ..schemas.knowledge_models import EntityReader, EntityVectors, TransE
from ..schemas.language import Kglm, NeuralLanguage, Ngram, Order
from ..schemas.neural import SIZES, Continuing, Neural
from ..schemas.recipe import Recipe
from ..schemas.refresh import Replay
from ..schemas.settings import Cooccurrence, Mix, Normalization, Settings, Splitting, Window
from ..schemas.tokens import Init, Lexicon, Masks, Tokenizer
from ..schemas.workspace import MODEL
from ..trainers.methods import METHODS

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
    return {"words": recipe.words, "ngrams": recipe.ngrams}


def _origin(recipe: Recipe, model: Any) -> Any:
    """The model that this one goes on from, through any others above it, or else itself."""
    return _origin(recipe, above) if (above := _above(recipe, model)) else model


def _above(recipe: Recipe, model: Any) -> Any:
    return recipe.models.get(model.init or "") if isinstance(model, Continuing) else None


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
    return {"settings": recipe.knowledge.only(Base)}


def _linker(recipe: Recipe, model: Any) -> dict[str, Settings]:
    text = Normalization(normalize=recipe.corpus.normalize)
    return {"settings": recipe.knowledge, "text": text, **_shards(recipe, model)}


def _anchors(recipe: Recipe, model: Any) -> dict[str, Settings]:
    return {"words": recipe.words, "reach": Window(window=model.window if model else 5)}


def _given_tokenizer(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"settings": Tokenizer(add_words=recipe.tokenizer.add_words)}


def _lexicon(_: Recipe, model: Any) -> dict[str, Settings]:
    return {
        "settings": Lexicon(**model.model_dump(include=set(Lexicon.model_fields)) if model else {})
    }


def _tokenizer(recipe: Recipe, model: Any) -> dict[str, Settings]:
    origin = _origin(recipe, model)
    suited = SIZES[origin.size].vocabulary if isinstance(origin, Neural) else None
    settings = recipe.tokenizer.model_copy(
        update={"size": recipe.tokenizer.size or suited, "add_words": 0}
    )
    return {"settings": settings, "text": Normalization(normalize=recipe.corpus.normalize)}


def _word_list(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"words": recipe.words, "text": Normalization(normalize=recipe.corpus.normalize)}


def _order(_: Recipe, model: Ngram) -> dict[str, Settings]:
    return {"settings": Order(order=model.order)}


def _shards(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"words": Splitting(**recipe.words.model_dump(include=set(Splitting.model_fields)))}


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
    "words": Stage(("chunks",), "CountWords", lambda r, _: {"settings": r.words}, ("spellings",)),
    "lines": Stage(("chunks", "words"), "EncodeLines", lambda r, _: {"words": r.words}),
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
INIT, TAGGER, MASKS = "init", "tagger", "masks"
FETCHED = (INIT, TAGGER)  # by the run itself, with no Beam job
# What a node calls a model that it needs, and the one that is added where a recipe has none.
VECTORS, RERANKER, ADDED_VECTORS = "vectors", "reranker", "entity-vectors"


def _stage_for(name: str, recipe: Recipe, model: Any) -> Stage:
    """Some stages take another form for some recipes and models."""
    stage, knowledge = STAGES[name], recipe.knowledge
    reads = METHODS[model.method].needs if model else ()
    if name == "documents" and not recipe.corpus.sources:
        raise TextmillError("corpus: this key is required. Only transe does without any text.")
    if name == "entities" and knowledge.reads_the_corpus:
        return stage._replace(needs=("documents",))
    if name == "mentions":
        if not (knowledge.is_given or any(map(_reads_mentions, recipe.models.values()))):
            return Stage(("documents",), "ResolveMentions", lambda *_: {})
        networks = [TAGGER] * bool(knowledge.tagger) + [RERANKER] * bool(knowledge.reranker)
        return stage._replace(needs=(*stage.needs, *networks))
    if name == "ngrams" and isinstance(model, Ngram):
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
    return "mentions" in METHODS[model.method].needs


def _with_vectors(recipe: Recipe) -> Recipe:
    """Every model that reads entity vectors then names them."""
    models = dict(recipe.models)
    first = next((name for name, m in models.items() if isinstance(m, EntityVectors)), None)
    for name, model in recipe.models.items():
        if isinstance(model, EntityReader | Kglm) and not model.vectors:
            if not first and ADDED_VECTORS in recipe.models:
                raise TextmillError(f"{name} needs entity vectors. Rename {ADDED_VECTORS}.")
            models = models if first else {ADDED_VECTORS: TransE()} | models
            models[name] = model.model_copy(update={VECTORS: first or ADDED_VECTORS})
    return recipe.model_copy(update={"models": models})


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

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def upstream(self) -> dict[str, "Node"]:
        """The data stages that it rests on, by their kind."""
        own = [need for need in self.needs.values() if need.stage != MODEL]
        found = {stage: node for need in own for stage, node in need.upstream.items()}
        return found | {need.stage: need for need in own}

    def transform(self, **arguments: Any) -> Any:
        return getattr(transforms, self.exported)(**self.settings, **arguments)


def replaying(model: Node, recipe: Recipe, replay: Replay) -> Node:
    """The masks with which a network goes on."""
    masks, own = model.needs[MASKS], model.settings["model"].continued(recipe.refresh)
    names = [f"{MASKS}@{model.name}"] if len(masks.names) > 1 else masks.names
    return replace(masks, settings=_masks(recipe, own) | {"replay": replay}, names=names)


class Graph:
    """`nodes` has all that the recipe could build, and `wanted` this run's share, in order."""

    def __init__(self, recipe: Recipe, target: str | None):
        self._recipe = recipe = _with_vectors(recipe)
        self._stages: dict[str, Node] = {}
        self._models: dict[str, Node | None] = {}
        if reranker := recipe.knowledge.reranker:  # it learns from mentions that it has not chosen
            plain = recipe.knowledge.model_copy(update={"rerank": "context"})
            self._recipe = recipe.model_copy(update={"knowledge": plain})
            self._model(reranker)
            self._recipe = recipe
        models = [*map(self._model, recipe.models)]
        own = {}
        if recipe.knowledge.is_given:  # it is built even if no model reads it
            own = self._needs(("mentions" if recipe.corpus.sources else "entities",), None)
        if target in STAGES and all(node.stage != target for node in self._stages.values()):
            self._needs((target,), None)
        for node in self._stages.values():
            alone = sum(other.stage == node.stage for other in self._stages.values()) == 1
            is_plain = alone or node in own.values() or not node.users
            node.names = [node.stage] if is_plain else [f"{node.stage}@{u}" for u in node.users]
        # A fault in a checkpoint shows before any work on the text.
        stages = sorted(self._stages.values(), key=lambda node: node.stage not in FETCHED)
        self.nodes = _in_order([*stages, *models])
        wanted = set(_in_order(self._targets(target)))
        self.wanted = [node for node in self.nodes if node in wanted]

    def _model(self, name: str) -> Node:
        if name in self._models:
            if node := self._models[name]:
                return node
            raise TextmillError(f"{name} needs itself, by way of init and vectors. Change one.")
        model, self._models[name] = self._recipe.models[name], None
        needs = self._needs(METHODS[model.method].needs, name)
        if isinstance(model, Continuing) and model.init:
            is_above = model.init in self._recipe.models
            needs |= {INIT: self._model(model.init)} if is_above else self._needs((INIT,), name)
        if isinstance(model, EntityReader | NeuralLanguage) and model.vectors:
            needs[VECTORS] = self._model(model.vectors)
        node = self._models[name] = Node(MODEL, {"model": model}, needs, [], [name])
        return node

    def _needs(
        self, stages: tuple[str, ...], user: str | None, joined: bool = True
    ) -> dict[str, Node]:
        """With phrases, those stand in for the lines, but not in the stages that make them."""
        nodes, model = {}, self._recipe.models.get(user or "")
        for need in stages:
            if need == RERANKER:
                nodes[need] = self._model(self._recipe.knowledge.rerank)
                continue
            stage = "phrases" if need == "lines" and joined and self._recipe.words.phrases else need
            form = _stage_for(stage, self._recipe, model)
            needs = self._needs(form.needs, user, stage not in ("ngrams", "phrases"))
            settings = form.settings(self._recipe, model)
            identity = fingerprint(stage, settings, [id(node) for node in needs.values()])
            new = Node(stage, settings, needs, [], [], form.transform, form.tables, form.ids)
            nodes[need] = node = self._stages.setdefault(identity, new)
            if user and user not in node.users:
                node.users.append(user)
        return nodes

    def _targets(self, target: str | None) -> list[Node]:
        if target is None and not self.nodes:
            raise TextmillError(
                "The recipe has no models. Add one, such as `models: {vectors: {method: glove}}`, "
                "or name a data stage with --stage."
            )
        targets = [
            node
            for node in self.nodes
            if target in (None, *node.names, *(f"{node.stage}@{user}" for user in node.users))
            or target == node.stage != MODEL
        ]
        if not targets:
            known = dict.fromkeys([*STAGES, *(name for node in self.nodes for name in node.names)])
            raise TextmillError(f"There is no stage {target!r}. {suggest(str(target), known)}")
        return targets


def _in_order(nodes: list[Node], found: dict[Node, None] | None = None) -> list[Node]:
    """These, each after all that it needs."""
    found = {} if found is None else found
    for node in (node for node in nodes if node not in found):
        _in_order([*node.needs.values()], found)
        found[node] = None
    return [*found]
