"""The table of methods. A new method is its settings, a module that trains it, and a line here."""

from typing import Any, NamedTuple

from ..schemas.artifacts import MANIFEST, Manifest, check_format
from ..schemas.errors import TextmillError
from ..schemas.files import read_json
from ..schemas.lazy import resolve
from ..schemas.models import Glove, ModelSettings, SpanBert
from ..schemas.places import Place, on_disk
from ..schemas.versions import find_model
from .job import Job


class Method(NamedTuple):
    settings: type[ModelSettings]
    needs: tuple[str, ...]  # the stages that it reads
    trainer: str  # a function of a Job
    kind: str  # a key of KINDS
    takes_a_gpu: bool
    version: int = 1  # raise it when the same job would give another model


METHODS = {
    "glove": Method(Glove, ("words", "cooccurrence"), ".vectors.glove:train", "vectors", False),
    "spanbert": Method(
        SpanBert, ("tokenizer", "shards", "masks"), ".encoders.spanbert:train", "encoder", True
    ),
}

# The class that opens each kind of published model.
KINDS = {"vectors": ".vectors.model:WordVectors", "encoder": ".encoders.model:Encoder"}


def train(job: Job) -> None:
    resolve(METHODS[job.method].trainer, __package__)(job)


def load(path: str | Place) -> Any:
    """Opens `WORKSPACE/models/NAME`, or `NAME@N` for an earlier version.

    Word vectors offer `[word]` and `neighbors`, and an encoder offers `fill`.
    """
    folder = find_model(path)
    about = read_json(folder / "model.json")
    check_format(about, folder)
    try:
        with on_disk(folder) as files:
            return resolve(KINDS[about["kind"]], __package__).open(files, about)
    except Exception:
        if not Manifest.read(folder / MANIFEST):
            raise TextmillError(
                f"{path} has missing or damaged files. Run its recipe again."
            ) from None
        raise


def load_kind(path: str | Place, kind: str) -> Any:
    found = read_json(find_model(path) / "model.json")
    if found["kind"] != kind:
        able = ", ".join(name for name, method in METHODS.items() if method.kind == kind)
        raise TextmillError(f"{path} is a {found['method']} model. This command is for {able}.")
    return load(path)
