"""Checks a model's folder against its manifest, before any of it is used."""

from collections.abc import Collection

from ..schemas.errors import TextmillError
from ..schemas.storage.atomic import read_json
from ..schemas.storage.paths import Location
from ..schemas.workspace.artifacts import MANIFEST, File, check_format
from .tasks.files import DESCRIPTIONS


def require_intact(folder: Location, name: object, only: Collection[str] | None = None) -> None:
    """Raises if any of the model's files, or of those in `only`, is missing or has changed.

    Files that only describe the model may be edited or left out. Without a manifest, nothing is
    checked.
    """
    if not ((folder / MANIFEST).is_file() and (folder / "model.json").is_file()):
        return
    try:
        manifest = read_json(folder / MANIFEST)
        check_format(manifest, folder / MANIFEST)
        files = {
            file_name: File(str(folder / file_name), entry["size"], entry["checksum"])
            for file_name, entry in manifest["parts"][0]["files"].items()
            if file_name not in DESCRIPTIONS and (only is None or file_name in only)
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        damaged = [MANIFEST]
    else:
        damaged = [file_name for file_name, file in files.items() if not file.matches_checksum()]
    if damaged:
        raise TextmillError(
            f"{name} has missing or damaged files: {', '.join(damaged)}. Run its recipe again, or "
            f"copy it anew. If you changed a copy on purpose, delete its {MANIFEST}."
        )
