"""Nothing leaves a workspace that is damaged, or that has learned from excluded text."""

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import Location
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.workspace import Workspace
from ...trainers.integrity import require_intact
from ..incremental.provenance import excluded_in


def require_shareable(folder: Location, name: str) -> None:
    require_intact(folder, name)
    manifest = Manifest.read(folder / MANIFEST)
    if not manifest or folder.parent.parent.name != "versions":
        return
    ledger = Ledger.read(Workspace(folder.parent.parent.parent).ledger)
    if excluded_in(manifest, ledger):
        raise TextmillError(f"{name} has learned from excluded text. Refresh it first.")
