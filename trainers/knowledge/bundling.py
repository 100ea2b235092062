"""Bundles a linker and entity vectors with a published model, so that it needs no workspace."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ...schemas.workspace.artifacts import File, Manifest, Part
from ...transforms.text.linking.config import NETWORK_PREFIXES, SETTINGS
from .vectors.entity_table import ENTITIES_FILE

LINKER_PREFIX = "linker-"
_UNBUNDLED_TABLES = ("pairs", "words")


def bundle_knowledge(inputs: Mapping[str, Manifest], out: Path) -> None:
    """Copies the linker's files, and any entity vectors, into a model's folder."""
    for name, file in inputs["mentions"].parts[0].files.items():
        if name not in _UNBUNDLED_TABLES:
            shutil.copyfile(file.local(), out / _bundled_name(name))
    if "vectors" in inputs:
        shutil.copyfile(
            inputs["vectors"].parts[0].files[ENTITIES_FILE].local(), out / ENTITIES_FILE
        )


def _bundled_name(name: str) -> str:
    if name == SETTINGS:
        return name
    return LINKER_PREFIX + (name if name.startswith(NETWORK_PREFIXES) else f"{name}.arrow")


def bundled_part(files: Mapping[str, Path]) -> Part:
    """Presents the bundled linker's files under the names that they had in the workspace."""
    paths = {SETTINGS: files[SETTINGS]}
    for file_name, path in files.items():
        if file_name.startswith(LINKER_PREFIX):
            name = file_name.removeprefix(LINKER_PREFIX)
            paths[name if name.startswith(NETWORK_PREFIXES) else name.removesuffix(".arrow")] = path
    return Part(files={name: File(str(path), 0, "") for name, path in paths.items()})
