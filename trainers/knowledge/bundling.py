"""Bundles a linker and entity vectors with a published model, so that it needs no workspace."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...schemas.workspace.artifacts import File, Manifest, Part
from ...transforms.text.linking.linker import SETTINGS, Linker
from .vectors.entity_table import ENTITIES_FILE

LINKER_PREFIX = "linker-"
_UNBUNDLED_TABLES = ("pairs", "words")


def bundle_knowledge(inputs: Mapping[str, Manifest], out: Path) -> None:
    """Copies the linker's files, and any entity vectors, into a model's folder."""
    for name, file in inputs["mentions"].parts[0].files.items():
        if name not in _UNBUNDLED_TABLES:
            file_name = name if name == SETTINGS else f"{LINKER_PREFIX}{name}.arrow"
            shutil.copyfile(file.local(), out / file_name)
    if "vectors" in inputs:
        shutil.copyfile(
            inputs["vectors"].parts[0].files[ENTITIES_FILE].local(), out / ENTITIES_FILE
        )


def bundled_linker(folder: Path, metadata: dict[str, Any]) -> Linker:
    """Opens a model's bundled linker. That of a `blink` model reranks with the model itself."""
    files = {path.name: path for path in folder.iterdir()}
    reranker = None
    if metadata["method"] == "blink":
        from .vectors.blink import read_reranker

        reranker = read_reranker(files)
    return Linker(bundled_part(files), reranker)


def bundled_part(files: Mapping[str, Path]) -> Part:
    """Presents the bundled linker's files under the names that they had in the workspace."""
    paths = {
        name.removeprefix(LINKER_PREFIX).removesuffix(".arrow"): path
        for name, path in files.items()
        if name.startswith(LINKER_PREFIX)
    }
    paths[SETTINGS] = files[SETTINGS]
    return Part(files={name: File(str(path), 0, "") for name, path in paths.items()})
