"""The workspace: where things lie, and what the last run made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import TextmillError, suggest
from ..storage import locks
from ..storage.atomic import read_json, write_json, write_text
from ..storage.paths import Location, Url, children, locate
from .artifacts import FORMAT, MANIFEST, Manifest, check_format
from .lineage import Basis, Version
from .ownership import read_listing

MODEL = "model"  # stands for the stage of one
MARKER = ".textmill"
IDS_PROVENANCE = "provenance"  # the folder of `ids/` that says which documents they came from


class StageRecord(BaseModel):
    """The current artifact of a stage or a model."""

    stage: str
    key: str
    path: str
    seconds: float
    finished: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # digests of their content
    input_paths: dict[str, str]
    counters: dict[str, int]
    notes: list[str]


class Generation(BaseModel):
    """The vocabularies that ids refer to. Both mappings go by the names of the stages."""

    number: int = 1
    kept: int | None = None  # once a refresh keeps the ids: the last batch that they came from
    pins: dict[str, str] = {}  # a digest of the ids as they were derived
    identities: dict[str, str] = {}  # the folder of `ids/` that keeps them


class GateRecord(BaseModel):
    """What a model's next version is held to."""

    best: int  # the version with the lowest loss on the examples
    examples: str  # their folder in `ids/`
    size: int  # the most data that a published version was given
    task_best: dict[str, float] = {}  # on `refresh.gate`, by a digest of that task


class WorkspaceState(BaseModel):
    format: int = FORMAT
    generation: Generation = Generation()
    stages: dict[str, StageRecord] = {}
    # By model, what it was last given, if that was refused or rolled back.
    attempts: dict[str, Basis] = {}
    gates: dict[str, GateRecord] = {}
    # The files, folders and globs that the last run's recipe named, and the variables in them.
    inputs: list[str] = []
    variables: dict[str, str] = {}

    def held_out_folders(self) -> set[str]:
        return {gate.examples for gate in self.gates.values()}

    def forget_outdated(self) -> None:
        """The data stages that were made of an earlier artifact, whose text may have to go."""
        while True:
            paths = {record.path for record in self.stages.values()}
            outdated = [
                name
                for name, record in self.stages.items()
                if record.stage != MODEL
                and any(
                    p.startswith("data/") and p not in paths for p in record.input_paths.values()
                )
            ]
            if not outdated:
                return
            for name in outdated:
                del self.stages[name]

    def last_given(self, name: str, published: Version) -> Basis:
        own = published.lineage.basis
        return max(own, self.attempts.get(name, own), key=lambda basis: basis.time)


class Workspace:
    def __init__(self, root: str | Location):
        self.root = locate(root)
        self.data = self.root / "data"
        self.ids = self.root / "ids"
        self.training = self.root / "training"
        self.ledger = self.root / "ledger.json"
        self.logs = self.root / "logs"
        self.log = self.logs / "textmill.log"
        self.report = self.root / "report.html"
        self.recipe = self.root / "recipe.yaml"  # of `textmill train`
        self._state = self.root / "workspace.json"
        self._marker = self.root / MARKER
        self.confirm_lock: Callable[[], None] = lambda: None  # raises once the lock is lost

    @classmethod
    def existing(cls, root: str | Location) -> "Workspace":
        workspace = cls(root)
        if not workspace._state.is_file():
            raise TextmillError(f"{root} is no workspace, or no stage has finished in it yet.")
        return workspace

    @property
    def own_paths(self) -> list[Location]:
        others = (self.root / name for name in ("models", "versions"))
        return [self.data, self.ids, self.training, *others, self.ledger, self.report, self._state]

    def refuse_strangers(self) -> None:
        """A workspace may share a folder with other files, but never takes the place of one."""
        if not self.exists() and (taken := [p.name for p in self.own_paths if p.exists()]):
            raise TextmillError(
                f"{self.root} is no workspace, and has its own {', '.join(taken)}, which a run "
                "would write to. Choose a new folder as the workspace."
            )

    def exists(self) -> bool:
        """It is known by its marker, or else by its state, its ledger or a receipt."""
        if self._marker.exists():
            return True
        for place, key in ((self._state, "generation"), (self.ledger, "batches")):
            with suppress(OSError, ValueError, TypeError, RecursionError):
                if place.is_file() and key in dict(read_json(place)):
                    return True
        receipts = (
            child for stage in children(self.data) for child in children(stage / "receipts")
        )
        return any(map(read_listing, receipts))

    def not_sources(self) -> list[Location]:
        return [self.root, *self.own_paths, self.logs, self.recipe]

    def create(self) -> None:
        self.refuse_strangers()
        try:
            if not self._marker.exists():
                write_text(self._marker, "This folder is a textmill workspace.\n")
            if isinstance(self.log, Path):
                self.log.parent.mkdir(exist_ok=True)
                self.log.open("a").close()
            elif not self.log.exists():
                write_text(self.log, "")
        except OSError as error:
            raise TextmillError(f"{self.root} cannot be a workspace: {error.strerror}.") from None

    def report_is_stale(self) -> bool:
        """A bucket's times are whole seconds, so there a tie does not say which came first."""
        if not self.report.exists():
            return True
        lead = self.report.stat().st_mtime_ns - self._state.stat().st_mtime_ns
        return lead <= 0 if isinstance(self.root, Url) else lead < 0

    def read_state(self) -> WorkspaceState:
        if not self._state.is_file():
            return WorkspaceState()
        try:
            fields = read_json(self._state)
            check_format(fields, self._state)
            return WorkspaceState.model_validate(fields)
        except ValueError:
            raise TextmillError(
                f"{self._state} is damaged. Delete it and run again: the artifacts are reused."
            ) from None

    @contextmanager
    def changing_state(self) -> Iterator[WorkspaceState]:
        """Under the lock. It is written only if it has changed."""
        before = (state := self.read_state()).model_copy(deep=True)
        yield state
        if state != before:
            write_json(self._state, state.model_dump())

    def record(self, name: str) -> StageRecord:
        """Of a stage, `STAGE@MODEL` or a model."""
        stages = self.read_state().stages
        instances = [known for known in stages if known.startswith(f"{name}@")]
        if record := stages.get(name) or stages.get(name.partition("@")[0]):
            return record
        advice = f"Say which: {', '.join(instances)}." if instances else suggest(name, stages)
        raise TextmillError(f"{self.root} has no stage {name!r}. {advice}")

    def manifest(self, path: str) -> Manifest:
        if manifest := Manifest.read(self.root / path / MANIFEST):
            return manifest
        raise TextmillError(
            f"{self.root / path} has missing or damaged files. Run the recipe to mend it."
        )

    def current(self, name: str) -> Manifest | None:
        """A stage's artifact, if it has one that is whole."""
        record = self.read_state().stages.get(name)
        return Manifest.read(self.root / record.path / MANIFEST) if record else None

    def is_intact(self, record: StageRecord) -> bool:
        paths = (record.path, *(() if record.stage == MODEL else record.input_paths.values()))
        return all(Manifest.read(self.root / path / MANIFEST) for path in paths)

    @contextmanager
    def locked(self, waiting: Callable[[str], None] | None = None) -> Iterator[Callable[[], None]]:
        self.create()
        with locks.locked(self.root, waiting) as self.confirm_lock:
            yield self.confirm_lock
