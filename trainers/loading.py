"""Opens a published model with the class of its method."""

from typing import Any, NoReturn

from ..schemas.errors import TextmillError
from ..schemas.lazy import resolve
from ..schemas.storage.atomic import read_json
from ..schemas.storage.paths import Location, local_copy, locate
from ..schemas.workspace.artifacts import check_format
from ..schemas.workspace.versions import find_model
from .declarations import TASK, resolved
from .hub.embedder import MODULES
from .integrity import require_intact
from .methods import METHODS, TRAINERS, stored_method

# The class that opens each kind of published model, unless its method names another.
_MODEL_CLASSES = {
    "vectors": ".vectors.model:WordVectors",
    "encoder": ".encoders.model:Encoder",
    "embedder": ".encoders.sentences:SentenceEmbedder",
    "entities": ".knowledge.vectors.model:EntityVectors",
    "linker": ".knowledge.linker.opening:LinkerModel",
    TASK: ".tasks.model:FineTunedModel",
}
_LINKER = ".knowledge.linker.opening:bundled_linker"


def load(path: str | Location, device: str = "cpu") -> Any:
    """Opens `WORKSPACE/models/NAME`, or `NAME@N` for an earlier version, or a file of vectors.

    Word vectors offer `[word]`, `neighbors`, `analogy` and `senses`. An encoder offers `fill`
    and `embed`. Entity vectors are used as word vectors are. A language model offers `generate`,
    `stream`, `score` and `perplexity`. A model that was trained on mentions has a `linker`, which
    offers `link`. A fine-tuned model offers `predict` and `evaluate`. A folder of
    sentence-transformers offers `embed`.

    A model's network runs on `device`, which is `auto` or a name such as `cuda:1`.
    """
    model = _open(path)
    if device != "cpu":
        resolve(".neural.devices:move_networks", __package__)(model, device)
    return model


def _open(path: str | Location) -> Any:
    if locate(path).is_file():
        return resolve(".vectors.formats.import_export:open_file", __package__)(locate(path))
    if (locate(path) / MODULES).is_file() and not (locate(path) / "model.json").is_file():
        with local_copy(locate(path)) as files:
            return resolve(".encoders.sentences:SentenceEmbedder", __package__).open(files)
    folder, about = _find(path)
    with local_copy(folder) as files:
        require_intact(files, path)
        method = stored_method(about, to_open=True)
        model_class = method.model_class or _MODEL_CLASSES[about["kind"]]
        model = resolved(model_class).open(files, about)
        if "mentions" in method.needs and not hasattr(model, "linker"):
            model.linker = resolve(_LINKER, __package__)(files, about)
        if "onnx" in about:
            resolve(".onnx.runtime:use_graph", __package__)(model, files)
        return model


def load_kind(path: str | Location, kind: str, device: str = "cpu") -> Any:
    if kind == "vectors" and locate(path).is_file():
        return load(path)
    found = _find(path)[1]
    kinds = (kind, "entities") if kind == "vectors" else (kind,)
    if found["kind"] not in kinds:
        _refuse(path, found, [name for name, method in TRAINERS.items() if method.kind in kinds])
    return load(path, device)


def load_writer(path: str | Location, device: str = "cpu") -> Any:
    """A language model, or an encoder with a decoder."""
    about = _find(path)[1]
    if about["kind"] in ("language", "encoder") and hasattr(model := load(path, device), "stream"):
        return model
    language_models = [name for name, method in METHODS.items() if method.kind == "language"]
    _refuse(path, about, [*language_models, "t5"])


def load_linker(path: str | Location) -> Any:
    """The linker of a model, without any network that takes no part in linking."""
    folder, about = _find(path)
    if "mentions" not in stored_method(about).needs:
        linked = [name for name, method in TRAINERS.items() if "mentions" in method.needs]
        _refuse(path, about, linked)
    with local_copy(folder) as files:
        require_intact(files, path)
        return resolve(_LINKER, __package__)(files, about)


def _find(path: str | Location) -> tuple[Location, dict[str, Any]]:
    """The model's folder, and its `model.json`."""
    require_intact(folder := find_model(path), path, ["model.json"])
    check_format(about := read_json(folder / "model.json"), folder)
    return folder, about


def _refuse(path: str | Location, about: dict[str, Any], able: list[str]) -> NoReturn:
    raise TextmillError(
        f"{path} is a {about['method']} model. This command is for {', '.join(able)}."
    )
