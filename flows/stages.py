"""The table of data stages, and the graph that a recipe's models make of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import transforms
from ..schemas.artifacts import fingerprint
from ..schemas.errors import TextmillError, suggest
from ..schemas.neural import SIZES, Neural
from ..schemas.recipe import Recipe
from ..schemas.settings import Cooccurrence, Mix, Normalization, Settings, Splitting
from ..schemas.tokens import Init, Lexicon, Masks, Tokenizer
from ..trainers.methods import METHODS


class Stage(NamedTuple):
    needs: tuple[str, ...]
    transform: str  # its exported name
    # From the recipe and the model that needs the stage: the transform's arguments, and its key.
    settings: Callable[[Recipe, Any], dict[str, Settings]]
    defines_ids: bool = False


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
    return recipe.models.get(model.init or "") if isinstance(model, Neural) else None


def _init(recipe: Recipe, model: Neural | None) -> dict[str, Settings]:
    if model and (name := _origin(recipe, model).init):
        return {"init": Init(name=name, weights=True)}
    if not recipe.tokenizer.pretrained:
        raise TextmillError("No model has an init from outside, and no tokenizer is pretrained.")
    return {"init": Init(name=recipe.tokenizer.pretrained, weights=False)}


def _given_tokenizer(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"settings": Tokenizer(add_words=recipe.tokenizer.add_words)}


def _lexicon(_: Recipe, model: Any) -> dict[str, Settings]:
    return {
        "settings": Lexicon(**model.model_dump(include=set(Lexicon.model_fields)) if model else {})
    }


def _tokenizer(recipe: Recipe, model: Neural | None) -> dict[str, Settings]:
    suited = SIZES[_origin(recipe, model).size].vocabulary if model else None
    settings = recipe.tokenizer.model_copy(
        update={"size": recipe.tokenizer.size or suited, "add_words": 0}
    )
    return {"settings": settings, "text": Normalization(normalize=recipe.corpus.normalize)}


def _shards(recipe: Recipe, _: Any) -> dict[str, Settings]:
    return {"words": Splitting(**recipe.words.model_dump(include=set(Splitting.model_fields)))}


def _masks(recipe: Recipe, model: Any) -> dict[str, Settings]:
    model = model or METHODS["spanbert"].settings()
    masks = Masks(**model.masks(), rows=model.steps * model.batch, seed=recipe.seed)
    return {"settings": masks, **_mix(recipe)}


STAGES = {
    "documents": Stage((), "ReadDocuments", _corpus),
    "mentions": Stage(("documents",), "ResolveMentions", lambda *_: {}),
    "chunks": Stage(("documents",), "CutChunks", lambda *_: {}),
    "words": Stage(("chunks",), "CountWords", lambda r, _: {"settings": r.words}, True),
    "lines": Stage(("chunks", "words"), "EncodeLines", lambda r, _: {"words": r.words}),
    "ngrams": Stage(("lines",), "CountNgrams", lambda r, _: {"settings": r.ngrams}),
    "phrases": Stage(("lines", "ngrams"), "JoinPhrases", _phrases),
    "cooccurrence": Stage(("lines",), "CountCooccurrences", _cooccurrence),
    "init": Stage((), "", _init),  # no Beam job: the run itself fetches it
    "tokenizer": Stage(("chunks",), "TrainTokenizer", _tokenizer, True),
    "shards": Stage(("chunks", "tokenizer"), "EncodeShards", _shards),
    "lexicon": Stage(("shards", "tokenizer"), "MineLexicon", _lexicon),
    "masks": Stage(("shards", "tokenizer"), "MaskSpans", _masks),
}
MODEL, INIT = "model", "init"


def _stage_for(name: str, recipe: Recipe, model: Any) -> Stage:
    """Two stages take another form for some models."""
    if name == "tokenizer" and (
        recipe.tokenizer.pretrained or getattr(_origin(recipe, model), "init", None)
    ):
        return Stage((INIT, "chunks"), "ImportTokenizer", _given_tokenizer, True)
    if name == "masks" and model and "lexicon" in METHODS[model.method].needs:
        return STAGES[name]._replace(needs=(*STAGES[name].needs, "lexicon"))
    return STAGES[name]


@dataclass(eq=False)
class Node:
    """A model, or a stage with particular settings. Models with equal needs share their nodes."""

    stage: str
    settings: dict[str, Any]
    needs: dict[str, "Node"]
    users: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    exported: str = ""  # the name of its transform

    @property
    def name(self) -> str:
        return self.names[0]

    def transform(self, **arguments: Any) -> Any:
        return getattr(transforms, self.exported)(**self.settings, **arguments)


class Graph:
    """`nodes` has all that the recipe could build, and `wanted` this run's share, in order."""

    def __init__(self, recipe: Recipe, target: str | None):
        self._recipe = recipe
        self._stages: dict[str, Node] = {}
        models: dict[str, Node] = {}
        for name, model in recipe.models.items():
            needs = self._needs(METHODS[model.method].needs, name)
            if isinstance(model, Neural) and model.init:
                above = models.get(model.init)
                needs |= {INIT: above} if above else self._needs((INIT,), name)
            models[name] = Node(MODEL, {"model": model}, needs, [], [name])
        if target in STAGES and all(node.stage != target for node in self._stages.values()):
            self._needs((target,), None)
        for node in self._stages.values():
            shared = sum(other.stage == node.stage for other in self._stages.values()) == 1
            node.names = [node.stage] if shared else [f"{node.stage}@{user}" for user in node.users]
        # A fault in a checkpoint shows before any work on the text.
        stages = sorted(self._stages.values(), key=lambda node: node.stage != INIT)
        self.nodes = [*stages, *models.values()]
        wanted = set(self._targets(target))
        for node in reversed(self.nodes):
            wanted.update(node.needs.values() if node in wanted else ())
        self.wanted = [node for node in self.nodes if node in wanted]

    def _needs(
        self, stages: tuple[str, ...], user: str | None, joined: bool = True
    ) -> dict[str, Node]:
        """With phrases, those stand in for the lines, but not in the stages that make them."""
        nodes, model = {}, self._recipe.models.get(user or "")
        for need in stages:
            stage = "phrases" if need == "lines" and joined and self._recipe.words.phrases else need
            form = _stage_for(stage, self._recipe, model)
            needs = self._needs(form.needs, user, stage not in ("ngrams", "phrases"))
            settings = form.settings(self._recipe, model)
            identity = fingerprint(stage, settings, [id(node) for node in needs.values()])
            new = Node(stage, settings, needs, exported=form.transform)
            nodes[need] = node = self._stages.setdefault(identity, new)
            if user and user not in node.users:
                node.users.append(user)
        return nodes

    def _targets(self, target: str | None) -> list[Node]:
        if target is None and not self._recipe.models:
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
