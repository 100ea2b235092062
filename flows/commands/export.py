"""`textmill export`: writes a model in another tool's format."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ...schemas.errors import TextmillError, explaining_a_full_disk, suggest
from ...schemas.lazy import resolve
from ...schemas.storage.atomic import atomic_write
from ...schemas.storage.paths import Location, copy_file, local_copy, locate, relative_path
from ...schemas.workspace.versions import find_model
from ...trainers.integrity import require_intact
from ...trainers.loading import load_kind
from ...trainers.vectors.formats import import_export
from .output_paths import require_writable

# The formats that are a folder: what writes each, and what the user is told.
FOLDER_FORMATS = {
    "text-only": (
        "...trainers.hub.text_only:write_text_only",
        "Wrote the transformer alone to {}. Its README.md says what it lacks.",
    ),
    "adapter": (
        "...trainers.hub.adapter:write_adapter",
        "Wrote the adapter to {}. peft opens it, on top of the model's init.",
    ),
}


def export_model(model: str, format: str, output: str, force: bool) -> str:
    """Returns a message that says what was written."""
    formats = [*import_export.FORMATS, *FOLDER_FORMATS]
    if format not in formats:
        raise TextmillError(f"There is no format {format!r}. {suggest(format, formats)}")
    path = locate(output)
    with explaining_a_full_disk(output):
        if format in FOLDER_FORMATS:
            writer, message = FOLDER_FORMATS[format]
            _export_folder(model, resolve(writer, __package__), path, force)
            return message.format(output)
        _check_targets(import_export.exported_files(format, path), model, path, force)
        vectors = load_kind(model, "vectors")
        import_export.export(vectors, format, path)
        return f"Wrote {len(vectors):,} words to {output}"


def _export_folder(
    model: str, write: Callable[[Path, str, Path], None], folder: Location, force: bool
) -> None:
    with local_copy(find_model(model)) as source, tempfile.TemporaryDirectory() as scratch:
        require_intact(source, model)
        draft = Path(scratch)
        write(source, model, draft)
        drafted = sorted(file for file in draft.rglob("*") if file.is_file())
        files = {folder / relative_path(file, draft): file for file in drafted}
        _check_targets(list(files), model, folder, force)
        for target, file in files.items():
            with atomic_write(target) as temporary:
                copy_file(file, temporary)


def _check_targets(files: list[Location], model: str, output: Location, force: bool) -> None:
    if files != [output] and output.is_file():
        raise TextmillError(f"{output} is a file, and this format is a folder. Choose another.")
    for file in files:
        if isinstance(file, Path) and file.is_dir():
            raise TextmillError(f"{file} is a folder. Name the file to write.")
    require_writable(files, [model], force)
