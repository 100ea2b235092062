"""The workspace: where things lie, and what the last run made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from . import locks
from .artifacts import FORMAT, MANIFEST, Manifest, check_format
from .errors import TextmillError, suggest
from .files import read_json, write_json, write_text
from .lineage import Basis, Version
from .places import Place, Url, locate

MODEL = "model"  # stands for the stage of one


class Record(BaseModel):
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


class State(BaseModel):
    format: int = FORMAT
    generation: Generation = Generation()
    stages: dict[str, Record] = {}
    # By model, what it was last given, if that was refused or rolled back.
    attempts: dict[str, Basis] = {}
    inputs: list[str] = []  # the absolute paths of all of the user's files that the last run read

    def last_given(self, name: str, published: Version) -> Basis:
        own = published.lineage.basis
        return max(own, self.attempts.get(name, own), key=lambda basis: basis.time)


class Workspace:
    def __init__(self, root: str | Place):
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
        self.confirm_lock: Callable[[], None] = lambda: None  # raises once the lock is lost

    @classmethod
    def existing(cls, root: str | Place) -> "Workspace":
        workspace = cls(root)
        if not workspace._state.is_file():
            raise TextmillError(f"{root} is no workspace, or no stage has finished in it yet.")
        return workspace

    @property
    def own_paths(self) -> list[Place]:
        others = (self.root / name for name in ("models", "versions"))
        return [self.data, self.ids, self.training, *others, self.ledger, self.report, self._state]

    def refuse_strangers(self) -> None:
        """A workspace may share a folder with other files, but never takes the place of one."""
        if self.log.exists() or (self.data / "documents" / "receipts").exists():
            return
        if taken := [path.name for path in self.own_paths if path.exists()]:
            raise TextmillError(
                f"{self.root} is no workspace, and has its own {', '.join(taken)}, which a run "
                "would write to. Choose a new folder as the workspace."
            )

    def not_sources(self) -> list[Place]:
        return [self.root, *self.own_paths, self.logs, self.recipe]

    def create(self) -> None:
        self.refuse_strangers()
        if isinstance(self.log, Url):
            return None if self.log.exists() else write_text(self.log, "")
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            self.log.open("a").close()
        except OSError as error:
            raise TextmillError(f"{self.root} cannot be a workspace: {error.strerror}.") from None

    def report_is_stale(self) -> bool:
        """A bucket's times are whole seconds, so there a tie does not say which came first."""
        if not self.report.exists():
            return True
        lead = self.report.stat().st_mtime_ns - self._state.stat().st_mtime_ns
        return lead <= 0 if isinstance(self.root, Url) else lead < 0

    def read_state(self) -> State:
        if not self._state.is_file():
            return State()
        try:
            fields = read_json(self._state)
            check_format(fields, self._state)
            return State.model_validate(fields)
        except ValueError:
            raise TextmillError(
                f"{self._state} is damaged. Delete it and run again: the artifacts are reused."
            ) from None

    @contextmanager
    def changing_state(self) -> Iterator[State]:
        """Under the lock. It is written only if it has changed."""
        before = (state := self.read_state()).model_copy(deep=True)
        yield state
        if state != before:
            write_json(self._state, state.model_dump())

    def record(self, name: str) -> Record:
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

    def is_intact(self, record: Record) -> bool:
        paths = (record.path, *(() if record.stage == MODEL else record.input_paths.values()))
        return all(Manifest.read(self.root / path / MANIFEST) for path in paths)

    @contextmanager
    def locked(self, waiting: Callable[[str], None] | None = None) -> Iterator[Callable[[], None]]:
        self.create()
        with locks.locked(self.root, waiting) as self.confirm_lock:
            yield self.confirm_lock
