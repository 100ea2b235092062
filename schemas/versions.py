"""A model's immutable versions, and the switch to the current one."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .artifacts import MANIFEST, Manifest
from .errors import TextmillError, suggest
from .files import flush, temporary_name, write_text
from .lineage import Version
from .places import Place, Url, children, copy_folder, locate, on_disk, remove_folder


class Versions:
    """`versions/NAME/current` holds the number that counts. `models/NAME` follows it."""

    def __init__(self, workspace: Place, name: str):
        self.folder = workspace / "versions" / name
        self.published = workspace / "models" / name
        self._pointer = self.folder / "current"

    def numbers(self) -> list[int]:
        """In a bucket, a version whose upload broke off has no manifest, and does not count."""
        folders = [folder for folder in children(self.folder) if folder.name.isdecimal()]
        return sorted(
            int(f.name) for f in folders if isinstance(f, Path) or (f / MANIFEST).exists()
        )

    def path(self, number: int) -> Place:
        return self.folder / str(number)

    def current(self) -> int | None:
        text = self._pointer.read_text() if self._pointer.is_file() else ""
        return int(text) if text.strip().isdecimal() else None

    def read(self, number: int | None) -> Version | None:
        return Version.read(self.path(number)) if number else None

    def remove(self, number: int) -> None:
        """In one step, as far as readers can tell."""
        if isinstance(folder := self.path(number), Url):
            (folder / MANIFEST).unlink(missing_ok=True)
        remove_folder(folder if isinstance(folder, Url) else folder.rename(temporary_name(folder)))

    def refuse_strangers(self) -> None:
        """Publishing replaces what is there, which must be a link or a copy of a version."""
        path = self.published
        ours = self.current() is not None if isinstance(path, Url) else path.is_symlink()
        if not ours and path.exists() and not (path / MANIFEST).exists():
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
        number = max(self.numbers(), default=0) + 1
        if isinstance(folder := self.path(number), Url):
            remove_folder(folder)
            copy_folder(draft, folder, last=MANIFEST)
        else:
            for file in draft.iterdir():
                flush(file)
            draft.rename(folder)
        return number

    def publish(self, number: int) -> None:
        version, shown = self.path(number), self.published
        if self.current() != number:
            write_text(self._pointer, str(number))
        if isinstance(version, Path) and isinstance(shown, Path):
            _link(version, shown)
        elif _content(version) != _content(shown):
            with on_disk(version) as copy:
                remove_folder(shown)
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


def _content(folder: Place) -> str | None:
    return manifest.content if (manifest := Manifest.read(folder / MANIFEST)) else None


def find_model(model: str | Place) -> Place:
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
