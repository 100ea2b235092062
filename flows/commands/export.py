"""`textmill export`: writes a model or a workspace's data in another tool's format."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ...schemas.config.outputs import require_table_name
from ...schemas.errors import TextmillError, explaining_a_full_disk, suggest
from ...schemas.lazy import resolve
from ...schemas.storage.atomic import atomic_write
from ...schemas.storage.paths import Location, copy_file, local_copy, locate, relative_path
from ...schemas.workspace.versions import find_model
from ...schemas.workspace.workspace import Workspace
from ...trainers.integrity import require_intact
from ...trainers.loading import load_kind
from ...trainers.vectors.formats import import_export
from .output_paths import require_writable

# The formats that are a folder, and what writes each. That returns a remark for the user.
FOLDER_FORMATS = {
    "text-only": "...trainers.hub.text_only:write_text_only",
    "adapter": "...trainers.hub.adapter:write_adapter",
    "onnx": "...trainers.onnx.export:write_onnx",
    "onnx-int8": "...trainers.onnx.export:write_int8",
}
# The stages that are written as a table, and what reads each.
DATA_FORMATS = {
    "documents": "..outputs.datasets:corpus_tables",
    "shards": "..outputs.datasets:shard_tables",
}


def export_model(model: str, format: str, output: str, force: bool) -> str:
    """Returns a message that says what was written."""
    if format.partition("@")[0] in DATA_FORMATS:
        return _export_data(model, format, output, force)
    formats = [*import_export.FORMATS, *FOLDER_FORMATS, *DATA_FORMATS]
    if format not in formats:
        raise TextmillError(f"There is no format {format!r}. {suggest(format, formats)}")
    path = locate(output)
    with explaining_a_full_disk(output):
        if format in FOLDER_FORMATS:
            write = resolve(FOLDER_FORMATS[format], __package__)
            return f"Wrote {output}. {_export_folder(model, write, path, force)}"
        _check_targets(import_export.exported_files(format, path), model, path, force)
        vectors = load_kind(model, "vectors")
        import_export.export(vectors, format, path)
        return f"Wrote {len(vectors):,} words to {output}"


def _export_data(workspace: str, stage: str, output: str, force: bool) -> str:
    from ..outputs.tables import write_table

    try:
        path = locate(require_table_name(output))
    except ValueError as error:
        raise TextmillError(f"{error}.") from None
    _check_targets([path], workspace, path, force)
    read = resolve(DATA_FORMATS[stage.partition("@")[0]], __package__)
    count = write_table(path, read(Workspace.existing(workspace), stage))
    return f"Wrote {count:,} documents to {output}"


def _export_folder(
    model: str, write: Callable[[Path, str, Path], str], folder: Location, force: bool
) -> str:
    with local_copy(find_model(model)) as source, tempfile.TemporaryDirectory() as scratch:
        require_intact(source, model)
        draft = Path(scratch)
        remark = write(source, model, draft)
        drafted = sorted(file for file in draft.rglob("*") if file.is_file())
        files = {folder / relative_path(file, draft): file for file in drafted}
        _check_targets(list(files), model, folder, force)
        for target, file in files.items():
            with atomic_write(target) as temporary:
                copy_file(file, temporary)
    return remark


def _check_targets(files: list[Location], model: str, output: Location, force: bool) -> None:
    if files != [output] and output.is_file():
        raise TextmillError(f"{output} is a file, and this format is a folder. Choose another.")
    for file in files:
        if isinstance(file, Path) and file.is_dir():
            raise TextmillError(f"{file} is a folder. Name the file to write.")
    require_writable(files, [model], force)
