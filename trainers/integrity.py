"""Checks a model's folder against its manifest, before any of it is used."""

from collections.abc import Collection

from ..schemas.errors import TextmillError
from ..schemas.storage.atomic import read_json
from ..schemas.storage.paths import Location
from ..schemas.workspace.artifacts import MANIFEST, File, check_format
from .tasks.files import DESCRIPTIONS


def require_intact(folder: Location, name: object, only: Collection[str] | None = None) -> None:
    """Files that only describe the model may be edited or left out, and so may the manifest."""
    if not ((folder / MANIFEST).is_file() and (folder / "model.json").is_file()):
        return
    try:
        fields = read_json(folder / MANIFEST)
        check_format(fields, folder / MANIFEST)
        files = {
            file: File(str(folder / file), listed["size"], listed["checksum"])
            for file, listed in fields["parts"][0]["files"].items()
            if file not in DESCRIPTIONS and (only is None or file in only)
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        damaged = [MANIFEST]
    else:
        damaged = [file for file, listed in files.items() if not listed.has_its_content()]
    if damaged:
        raise TextmillError(
            f"{name} has missing or damaged files: {', '.join(damaged)}. Run its recipe again, or "
            f"copy it anew. If you changed a copy on purpose, delete its {MANIFEST}."
        )
