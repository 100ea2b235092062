"""A model's immutable versions, and the switch to the current one."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import TextmillError, suggest
from ..storage.atomic import flush, temporary_name, write_text
from ..storage.paths import Location, Url, children, copy_folder, locate, on_disk, remove_folder
from .artifacts import MANIFEST, Manifest
from .lineage import Version
from .ownership import listed_files, remove_listed, unlisted_files


class Versions:
    """`versions/NAME/current` holds the number that counts. `models/NAME` follows it."""

    def __init__(self, workspace: Location, name: str):
        self.folder = workspace / "versions" / name
        self.published = workspace / "models" / name
        self._pointer = self.folder / "current"

    def numbers(self) -> list[int]:
        """A folder without a manifest is a broken upload, or holds only the user's files."""
        return [number for number in self._folders() if (self.path(number) / MANIFEST).exists()]

    def _folders(self) -> list[int]:
        return sorted(int(child.name) for child in children(self.folder) if child.name.isdecimal())

    def path(self, number: int) -> Location:
        return self.folder / str(number)

    def current(self) -> int | None:
        text = self._pointer.read_text() if self._pointer.is_file() else ""
        return int(text) if text.strip().isdecimal() else None

    def read(self, number: int | None) -> Version | None:
        return Version.read(self.path(number)) if number else None

    def remove(self, number: int) -> None:
        """On a disk in one step, unless the user has put files beside it, which stay."""
        folder = self.path(number)
        if isinstance(folder, Path) and not unlisted_files(folder):
            remove_folder(folder.rename(temporary_name(folder)))
        else:
            remove_listed(folder)

    def refuse_strangers(self) -> None:
        """Publishing replaces what is there, which must be a link to a version or a copy of one."""
        path = self.published
        if isinstance(path, Url):
            is_ours = self.current() is not None or bool(listed_files(path))
        elif path.is_symlink():
            is_ours = path.readlink().parts[-3:-1] == ("versions", path.name)
        else:
            is_ours = bool(listed_files(path))
            if is_ours and (added := unlisted_files(path)):
                raise TextmillError(f"{added[0]} is in a folder that publishing replaces. Move it.")
        if not is_ours and path.exists():
            raise TextmillError(f"{path} was not made by textmill. Move it, or rename the model.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder on this machine, to fill and then `add`."""
        if isinstance(self._pointer, Url):
            draft = Path(tempfile.mkdtemp(prefix="textmill-"))
        else:
            (draft := temporary_name(self._pointer)).mkdir(parents=True)
        try:
            yield draft
        finally:
            remove_folder(draft)

    def add(self, draft: Path) -> int:
        number = max(self._folders(), default=0) + 1
        if isinstance(folder := self.path(number), Url):
            copy_folder(draft, folder, last=MANIFEST)
        else:
            for file in draft.iterdir():
                flush(file)
            draft.rename(folder)
        return number

    def publish(self, number: int) -> None:
        version, shown = self.path(number), self.published
        if self.current() != number:
            self.refuse_strangers()
            write_text(self._pointer, str(number))
        if isinstance(version, Path) and isinstance(shown, Path):
            _link(version, shown)
        elif _content(version) != _content(shown):
            with on_disk(version) as copy:
                remove_listed(shown)
                copy_folder(copy, shown, last=MANIFEST)


def _link(version: Path, shown: Path) -> None:
    names = [file.name for file in version.iterdir()]
    if shown.resolve() == version.resolve() or (
        not shown.is_symlink() and filecmp.cmpfiles(version, shown, names)[0] == names
    ):
        return
    shown.parent.mkdir(exist_ok=True)
    new, old = temporary_name(shown), temporary_name(shown)
    try:
        new.symlink_to(Path("..", *version.parts[-3:]), True)
    except OSError:  # Windows, without the right to make links
        shutil.copytree(version, new)
    if shown.is_dir() and not (shown.is_symlink() and new.is_symlink()):
        shown.rename(old)
    new.replace(shown)
    remove_folder(old)


def _content(folder: Location) -> str | None:
    return manifest.content if (manifest := Manifest.read(folder / MANIFEST)) else None


def find_model(model: str | Location) -> Location:
    """The folder that `WORKSPACE/models/NAME` or `WORKSPACE/models/NAME@N` stands for."""
    path = locate(model)
    name, at, number = path.name.rpartition("@")
    if at and number.isdecimal() and not path.exists():
        versions = Versions(path.parent.parent, name)
        if int(number) not in versions.numbers():
            known = [str(n) for n in versions.numbers()]
            raise TextmillError(f"{model}: there is no such version. {suggest(number, known)}")
        return versions.path(int(number))
    if isinstance(path, Url) and path.parent.name == "models":
        # The copy there is for other tools. Only the pointer switches in one step.
        versions = Versions(path.parent.parent, path.name)
        if current := versions.current():
            return versions.path(current)
    if (path / "model.json").is_file():
        return path.resolve() if isinstance(path, Path) else path
    near = []
    with suppress(PermissionError):
        siblings = children(path.parent) if path.parent.name == "models" else []
        for folder in [*children(path / "models"), *siblings]:
            near += [str(folder)] * (folder / "model.json").is_file()
    advice = suggest(str(path), near) if near else ""
    raise TextmillError(f"{model} is no model. {advice or 'Models lie in WORKSPACE/models/NAME.'}")
