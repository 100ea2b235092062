"""The workspace's layout, and its record of what the last run made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ..errors import TextmillError, suggest
from ..storage import locks
from ..storage.atomic import read_json, write_json, write_text
from ..storage.paths import Location, Url, children, locate
from .artifacts import FORMAT, MANIFEST, Manifest, check_format
from .lineage import TrainingInputs, Version
from .ownership import read_manifest_fields
from .searches import SearchRecord

MODEL = "model"  # the `stage` in the record and the manifest of a model
MARKER = ".textmill"
IDS_PROVENANCE = "provenance"  # the folder in `ids/` that records the ids' source documents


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
    """One version of the vocabularies, within which word, token and entity ids never change."""

    number: int = 1
    # The last batch that the ids were derived from. It is None until a refresh freezes them.
    kept: int | None = None
    pins: dict[str, str] = {}  # by stage, a digest of its ids as they were first derived
    identities: dict[str, str] = {}  # by stage, the folder in `ids/` that stores its ids


class GateRecord(BaseModel):
    """What the gate compares a model's next version with."""

    best: int  # the version with the lowest loss on the held-out examples
    examples: str  # the folder in `ids/` that stores those examples
    size: int  # the most data that any published version was trained on
    task_best: dict[str, float] = {}  # the best score on `refresh.gate`, by that task's digest


class Registration(BaseModel):
    """Where MLflow's registry follows a model."""

    server: str  # without any password
    name: str
    workspace: str  # as it then lay, so that a copy of it moves no alias
    version: int | None = None  # the one of ours that the alias is on


class WorkspaceState(BaseModel):
    """The content of `workspace.json`."""

    format: int = FORMAT
    generation: Generation = Generation()
    stages: dict[str, StageRecord] = {}
    # By model, the inputs of its last training, if the result was refused or rolled back.
    attempts: dict[str, TrainingInputs] = {}
    gates: dict[str, GateRecord] = {}
    # The steps that each `budget` has come to, by a digest of the network's settings.
    budgets: dict[str, int] = Field(default={}, exclude_if=lambda budgets: not budgets)
    # The last search of each model or fine-tuning that has had one.
    searches: dict[str, SearchRecord] = Field(default={}, exclude_if=lambda searches: not searches)
    # The files that outputs have written, each with a digest of its content and its stamp.
    outputs: dict[str, str] = Field(default={}, exclude_if=lambda outputs: not outputs)
    registered: dict[str, Registration] = Field(default={}, exclude_if=lambda models: not models)
    # The files, folders and globs that the last run's recipe named, and the variables in them.
    inputs: list[str] = []
    variables: dict[str, str] = {}

    def held_out_folders(self) -> set[str]:
        return {gate.examples for gate in self.gates.values()}

    def forget_outdated(self) -> None:
        """Drops the data stages that were built from an artifact that is no longer current.

        They may hold text that has to be removed from the workspace.
        """
        while outdated := self._outdated_stages():
            for name in outdated:
                del self.stages[name]

    def _outdated_stages(self) -> list[str]:
        current_paths = {record.path for record in self.stages.values()}

        def is_outdated(path: str) -> bool:
            return path.startswith("data/") and path not in current_paths

        return [
            name
            for name, record in self.stages.items()
            if record.stage != MODEL and any(map(is_outdated, record.input_paths.values()))
        ]

    def last_training_inputs(self, name: str, published: Version) -> TrainingInputs:
        """Returns the inputs of a model's latest training, whether or not it was published."""
        published_basis = published.lineage.basis
        attempt = self.attempts.get(name)
        return attempt if attempt and attempt.time > published_basis.time else published_basis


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
        self.recipe = self.root / "recipe.yaml"  # the one that `textmill train` writes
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
    def reserved_paths(self) -> list[Location]:
        """The files and folders that a run writes to, and which the user must not already have."""
        folders = [self.data, self.ids, self.training, self.root / "models", self.root / "versions"]
        return [*folders, self.ledger, self.report, self._state]

    def refuse_foreign_files(self) -> None:
        """Raises if a new workspace would overwrite the user's files. It may lie beside them."""
        if self.exists():
            return
        if taken := [path.name for path in self.reserved_paths if path.exists()]:
            raise TextmillError(
                f"{self.root} is no workspace, and has its own {', '.join(taken)}, which a run "
                "would write to. Choose a new folder as the workspace."
            )

    def exists(self) -> bool:
        """Recognises a workspace by its marker, or else by its state, ledger or a cache entry."""
        if self._marker.exists():
            return True
        for path, key in ((self._state, "generation"), (self.ledger, "batches")):
            with suppress(OSError, ValueError, TypeError, RecursionError):
                if path.is_file() and key in dict(read_json(path)):
                    return True
        cache_entries = (
            child for stage in children(self.data) for child in children(stage / "receipts")
        )
        return any(map(read_manifest_fields, cache_entries))

    def paths_to_skip(self) -> list[Location]:
        """Returns the paths that a corpus's folders and globs must skip."""
        return [self.root, *self.reserved_paths, self.logs, self.recipe]

    def create(self) -> None:
        self.refuse_foreign_files()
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
        if not self.report.exists():
            return True
        report_ns = self.report.stat().st_mtime_ns
        state_ns = self._state.stat().st_mtime_ns
        if isinstance(self.root, Url):
            # A bucket's times are whole seconds, so a tie does not say which came first.
            return report_ns <= state_ns
        return report_ns < state_ns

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
    def updating_state(self) -> Iterator[WorkspaceState]:
        """Yields the state, and saves it if the block changes it. The caller must hold the lock."""
        state = self.read_state()
        before = state.model_copy(deep=True)
        yield state
        if state != before:
            write_json(self._state, state.model_dump())

    def record(self, name: str) -> StageRecord:
        """Returns the record of a stage, of `STAGE@MODEL` or of a model."""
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
        """Returns a stage's current artifact, if it has an intact one."""
        record = self.read_state().stages.get(name)
        return Manifest.read(self.root / record.path / MANIFEST) if record else None

    def is_intact(self, record: StageRecord) -> bool:
        """Whether an artifact is undamaged. For a data stage, its inputs must be so too."""
        paths = [record.path]
        if record.stage != MODEL:
            paths += record.input_paths.values()
        return all(Manifest.read(self.root / path / MANIFEST) for path in paths)

    @contextmanager
    def locked(self, on_wait: Callable[[str], None] | None = None) -> Iterator[Callable[[], None]]:
        """Creates the workspace and holds its lock, as `locks.locked` describes."""
        self.create()
        with locks.locked(self.root, on_wait) as self.confirm_lock:
            yield self.confirm_lock
