"""Where a model's version comes from, and what it has been given."""

from dataclasses import dataclass

from pydantic import BaseModel

from ..storage.atomic import read_json
from ..storage.paths import Location
from .artifacts import MANIFEST, Manifest

LINEAGE = "lineage.json"


class Basis(BaseModel):
    """What a training was given. The strings are digests."""

    settings: str
    refresh: str
    inputs: dict[str, str]
    ids: str  # the vocabularies and the knowledge base
    batch: int  # the ledger's last
    text: int  # of the training documents, in any order and any files
    tables: str | None = None  # the knowledge base's files, or a task's training examples
    weights: list[float]
    time: float
    refusal: str = ""  # why what came of it was not published

    def is_the_same_as(self, other: "Basis") -> bool:
        return (self.settings, self.inputs) == (other.settings, other.inputs)

    def has_the_sources_of(self, other: "Basis") -> bool:
        """Whether the user's data is the same, whatever ids were derived from it."""
        if other.tables is None:  # it is not recorded, so the stages that read them must tell
            stages = ("entities", "mentions", "labels")
            are_the_same = all(self.inputs.get(s) == other.inputs.get(s) for s in stages)
            return self.text == other.text and are_the_same
        return (self.text, self.tables) == (other.text, other.tables)

    def has_the_data_of(self, other: "Basis") -> bool:
        return (self.ids, self.text, self.weights) == (other.ids, other.text, other.weights)


class Lineage(BaseModel):
    basis: Basis
    roots: dict[str, str]  # the ids and models that it rests on, as they first were
    origin: str  # the key of the version from which all its forebears went on
    parent: int | None = None


@dataclass(frozen=True)
class Version:
    folder: Location
    manifest: Manifest
    lineage: Lineage

    @classmethod
    def read(cls, folder: Location) -> "Version | None":
        """Unless it is damaged, or was made before versions knew their lineage."""
        manifest = Manifest.read(folder / MANIFEST)
        if not manifest or LINEAGE not in manifest.parts[0].files:
            return None
        return cls(folder, manifest, Lineage.model_validate(read_json(folder / LINEAGE)))

    @property
    def number(self) -> int:
        return int(self.folder.name)
