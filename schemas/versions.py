"""A model's immutable versions, and the switch to the current one."""

import filecmp
import shutil
from pathlib import Path

from .artifacts import MANIFEST
from .errors import TextmillError, suggest
from .files import flush, temporary_name, write_text


class Versions:
    """`versions/NAME/current` holds the number that counts. `models/NAME` follows it."""

    def __init__(self, workspace: Path, name: str):
        self.folder = workspace / "versions" / name
        self.published = workspace / "models" / name
        self._pointer = self.folder / "current"

    def numbers(self) -> list[int]:
        return sorted(int(p.name) for p in self.folder.glob("*") if p.name.isdecimal())

    def path(self, number: int) -> Path:
        return self.folder / str(number)

    def refuse_strangers(self) -> None:
        """Publishing replaces what is there, which must be a link or a copy of a version."""
        path = self.published
        if path.exists() and not path.is_symlink() and not (path / MANIFEST).exists():
            raise TextmillError(f"{path} was not made by textmill. Move it, or rename the model.")

    def draft(self) -> Path:
        """An empty folder to fill and then `add`."""
        draft = temporary_name(self._pointer)
        draft.mkdir(parents=True)
        return draft

    def add(self, draft: Path) -> int:
        for file in draft.iterdir():
            flush(file)
        number = max(self.numbers(), default=0) + 1
        draft.rename(self.path(number))
        return number

    def publish(self, number: int) -> None:
        if self._current() == str(number) and self._shows(number):
            return
        write_text(self._pointer, str(number))
        self.published.parent.mkdir(exist_ok=True)
        new, old = temporary_name(self.published), temporary_name(self.published)
        try:
            new.symlink_to(Path("..", "versions", self.folder.name, str(number)), True)
        except OSError:  # Windows, without the right to make links
            shutil.copytree(self.path(number), new)
        if self.published.is_dir() and not (self.published.is_symlink() and new.is_symlink()):
            self.published.rename(old)
        new.replace(self.published)
        shutil.rmtree(old, ignore_errors=True)

    def _current(self) -> str | None:
        return self._pointer.read_text() if self._pointer.exists() else None

    def _shows(self, number: int) -> bool:
        names = [file.name for file in self.path(number).iterdir()]
        return filecmp.cmpfiles(self.path(number), self.published, names)[0] == names


def find_model(model: str | Path) -> Path:
    """The folder that `WORKSPACE/models/NAME` or `WORKSPACE/models/NAME@N` stands for."""
    path = Path(model).absolute()
    name, at, number = path.name.rpartition("@")
    if at and number.isdecimal() and not path.exists():
        versions = Versions(path.parent.parent, name)
        if int(number) not in versions.numbers():
            known = [str(n) for n in versions.numbers()]
            raise TextmillError(f"{model}: there is no such version. {suggest(number, known)}")
        return versions.path(int(number))
    if (path / "model.json").is_file():
        return path.resolve()
    near = [*path.glob("models/*/model.json"), *path.parent.glob("*/model.json")]
    advice = suggest(str(path), [str(file.parent) for file in near]) if near else ""
    raise TextmillError(f"{model} is no model. {advice or 'Models lie in WORKSPACE/models/NAME.'}")
