"""Records what each version of a model was trained on, and which version it continues."""

from dataclasses import dataclass

from pydantic import BaseModel

from ..storage.atomic import read_json
from ..storage.paths import Location
from .artifacts import MANIFEST, Manifest

LINEAGE = "lineage.json"


class TrainingInputs(BaseModel):
    """The data and the settings that one training was given."""

    settings: str  # a digest of the model's settings
    refresh: str  # a digest of the refresh settings
    inputs: dict[str, str]  # the digest of each input's content, by the input's name
    ids: str  # a digest of the vocabularies and the knowledge base
    batch: int  # the ledger's latest batch
    text: int  # a digest of the training documents, whatever their order and their files
    tables: str | None = None  # a digest of the knowledge base's files, or of a task's examples
    weights: list[float]  # the weights of the corpus's sources
    time: float
    refusal: str = ""  # why the trained model was not published, if it was not

    def same_inputs_as(self, other: "TrainingInputs") -> bool:
        """Whether the settings and all inputs are the same."""
        return self.settings == other.settings and self.inputs == other.inputs

    def same_sources_as(self, other: "TrainingInputs") -> bool:
        """Whether the user's data is the same, whatever ids were derived from it."""
        if self.text != other.text:
            return False
        if other.tables is None:  # they were not recorded, so compare the stages that read them
            stages = ("entities", "mentions", "labels")
            return all(self.inputs.get(stage) == other.inputs.get(stage) for stage in stages)
        return self.tables == other.tables

    def same_data_as(self, other: "TrainingInputs") -> bool:
        """Whether the text, its mix and the ids derived from it are the same."""
        return self.ids == other.ids and self.text == other.text and self.weights == other.weights


class Lineage(BaseModel):
    """The content of a version's `lineage.json`."""

    basis: TrainingInputs
    roots: dict[str, str]  # the ids and the other models that it depends on, as they first were
    origin: str  # the key of the first version in its chain of continued trainings
    parent: int | None = None  # the number of the version that it was continued from


@dataclass(frozen=True)
class Version:
    """One immutable version of a model."""

    folder: Location
    manifest: Manifest
    lineage: Lineage

    @classmethod
    def read(cls, folder: Location) -> "Version | None":
        """Returns None if it is damaged, or was made before versions recorded their lineage."""
        manifest = Manifest.read(folder / MANIFEST)
        if not manifest or LINEAGE not in manifest.parts[0].files:
            return None
        return cls(folder, manifest, Lineage.model_validate(read_json(folder / LINEAGE)))

    @property
    def number(self) -> int:
        return int(self.folder.name)
