"""What the steps of one run share: the workspace as the run found it, and what it has made."""

from ...schemas.sources.knowledge_files import list_tables
from ...schemas.storage.paths import relative_path
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL
from ..graph.nodes import Artifact, Node
from ..incremental.pinned_ids import PinnedIds, start_generation
from ..incremental.source_changes import SourceChanges
from ..report.redaction import Redactor
from .preflight import CheckedRecipe, is_stream
from .run_options import RunOptions


class RunContext:
    def __init__(self, checked: CheckedRecipe, options: RunOptions):
        """Looks at the workspace and the sources, and writes nothing."""
        self.checked = checked
        self.options = options
        self.recipe = checked.recipe
        self.workspace = checked.workspace
        self.redactor = Redactor.of(checked.recipe)
        self.state = self.workspace.read_state()  # as it was before the run
        self.artifacts: dict[Node, Artifact] = {}  # of the nodes that are up to date

        streams = is_stream(options, self.state, checked.has_data)
        # The last batch of text that the kept ids came from. None if ids are derived anew.
        self.last_pinned_batch = self.state.generation.kept if streams else None
        self.sources = SourceChanges(
            checked.corpus,
            self.workspace,
            is_ready=options.feed.is_ready if streams else None,
            barriers=self._compaction_barriers(streams),
        )
        self.ids = PinnedIds(self.workspace, self.last_pinned_batch is not None, self.artifacts)
        self.tables = {
            node: list_tables(self.recipe.knowledge, *node.tables)
            for node in checked.graph.wanted
            if node.tables
        }

    def manifest_of(self, node: Node) -> Manifest:
        return self.artifacts[node].manifest

    def path_of(self, node: Node) -> str:
        """The folder of its artifact, within the workspace."""
        return relative_path(self.artifacts[node].folder, self.workspace.root)

    def versions_of(self, name: str) -> Versions:
        return Versions(self.workspace.root, name)

    def start_new_generation(self) -> None:
        """Drops the kept ids. Those that this run derives are kept in their place."""
        self.last_pinned_batch = self.sources.ledger.batches
        start_generation(self.workspace, kept=self.last_pinned_batch)
        self.state = self.workspace.read_state()
        self.ids = PinnedIds(self.workspace, True, self.artifacts)

    def _compaction_barriers(self, streams: bool) -> list[int]:
        """The batches after which text is new to a model or to the ids. None is merged across."""
        batches = {attempt.batch for attempt in self.state.attempts.values()}
        batches.add(self.last_pinned_batch or 0)
        if self.options.active_training:
            batches.add(self.options.active_training.batch)
        for name, record in self.state.stages.items():
            if streams and record.stage == MODEL:
                versions = self.versions_of(name)
                if published := versions.read(versions.current()):
                    batches.add(published.lineage.basis.batch)
        return sorted(batches - {0})
