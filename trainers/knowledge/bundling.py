"""What a published model takes along, so that it needs no workspace: its linker and its vectors."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...schemas.workspace.artifacts import File, Manifest, Part
from ...transforms.text.linking.linker import SETTINGS, Linker
from .vectors.entity_table import FILE

PREFIX = "linker-"


def carry(inputs: Mapping[str, Manifest], out: Path) -> None:
    files = inputs["mentions"].parts[0].files
    for name, file in (each for each in files.items() if each[0] not in ("pairs", "words")):
        shutil.copyfile(file.local(), out / (name if name == SETTINGS else f"{PREFIX}{name}.arrow"))
    if "vectors" in inputs:
        shutil.copyfile(inputs["vectors"].parts[0].files[FILE].local(), out / FILE)


def carried_linker(folder: Path, about: dict[str, Any]) -> Linker:
    """A `blink` model chooses among the candidates itself."""
    files, reranker = {path.name: path for path in folder.iterdir()}, None
    if about["method"] == "blink":
        from .vectors.blink import read_reranker

        reranker = read_reranker(files)
    return Linker(carried_part(files), reranker)


def carried_part(files: Mapping[str, Path]) -> Part:
    names = {
        n.removeprefix(PREFIX).removesuffix(".arrow"): n for n in files if n.startswith(PREFIX)
    }
    names[SETTINGS] = SETTINGS
    return Part(files={name: File(str(files[own]), 0, "") for name, own in names.items()})
