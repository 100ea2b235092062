"""A node of a run's graph, and the plan for it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...schemas.config.settings import ModelSettings, Settings
from ...schemas.storage.paths import Location
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.workspace import MODEL
from ...trainers.declarations import TASK, Method
from ...trainers.methods import method_of

DOCUMENTS = "documents"
INIT = "init"
TAGGER = "tagger"
MASKS = "masks"
LABELS = "labels"
SEARCH_PAIRS = "search_pairs"
OUTPUTS = "outputs"
# The run downloads or copies these checkpoints itself, with no Beam job.
FETCHED = (INIT, TAGGER)

# The roles under which a node needs a model.
VECTORS = "vectors"
RERANKER = "reranker"  # also a trained linker
BASELINE = "baseline"
APPLIED = "applied"

# As `Node.ids`: a generation keeps all files of the stage.
ALL_FILES = ("",)


@dataclass(eq=False, kw_only=True)
class Node:
    """A model, or a stage with particular settings. Models with equal needs share their nodes."""

    stage: str
    settings: dict[str, Settings]  # a stage's by the arguments of its transform
    needs: dict[str, "Node"] = field(default_factory=dict)  # by stage or by role
    users: list[str] = field(default_factory=list)  # the models and tasks that it is built for
    names: list[str] = field(default_factory=list)  # under which the workspace records it
    transform: str = ""  # the name under which `textmill.transforms` exports it
    tables: tuple[str, ...] = ()  # the keys of `knowledge` whose files it reads
    ids: tuple[str, ...] = ()  # a generation keeps the files whose names start with these
    gate_task: "Node | None" = None  # a model's own fine-tuning on the task of `refresh.gate`

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_model(self) -> bool:
        return self.stage == MODEL

    @property
    def runs_first(self) -> bool:
        """A fault in a checkpoint or in labels should show before any work on the text.

        The documents come next, since an exclusion among them may call for new ids.
        """
        return self.stage in (*FETCHED, LABELS, DOCUMENTS)

    @property
    def model(self) -> ModelSettings:
        settings = self.settings["model"]
        assert isinstance(settings, ModelSettings)
        return settings

    @property
    def method(self) -> Method:
        return method_of(self.model)

    @property
    def is_task(self) -> bool:
        return self.method.kind == TASK

    @property
    def has_vectors(self) -> bool:
        return self.method.kind in ("vectors", "entities")

    @property
    def has_words(self) -> bool:
        return "lines" in self.method.needs

    @property
    def upstream(self) -> dict[str, "Node"]:
        """The data stages that it depends on, directly or through other data stages."""
        direct = [need for need in self.needs.values() if not need.is_model]
        indirect = {stage: node for need in direct for stage, node in need.upstream.items()}
        return indirect | {need.stage: need for need in direct}

    def setting(self, name: str) -> Any:
        """One group of its settings, for a caller that knows the group's class by the stage."""
        return self.settings[name]


class Artifact(NamedTuple):
    """A stage's output or a model's version, as it is stored."""

    folder: Location
    manifest: Manifest


class NodePlan(NamedTuple):
    """What a run will do with a node whose inputs exist. `--dry-run` prints it."""

    node: Node
    wanted: Manifest  # the manifest that it should have, but for its files
    stored: Artifact | None  # what can be reused. Without it, the node is built
