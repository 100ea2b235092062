"""A model's immutable versions, and the switch to the current one."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import TextmillError, suggest
from ..storage.atomic import fsync_file, temporary_name, write_text
from ..storage.paths import Location, Url, children, copy_folder, local_copy, locate, remove_folder
from .artifacts import MANIFEST, Manifest
from .lineage import Version
from .ownership import foreign_files, manifest_files, remove_manifest_files


class Versions:
    """The versions of one model.

    The file `versions/NAME/current` holds the number of the published version. `models/NAME` is a
    link to that version, or a copy of it.
    """

    def __init__(self, workspace: Location, name: str):
        self.folder = workspace / "versions" / name
        self.published = workspace / "models" / name
        self._pointer = self.folder / "current"

    def numbers(self) -> list[int]:
        """Skips folders with no manifest, which are broken uploads or hold only users' files."""
        return [
            number for number in self._folder_numbers() if (self.path(number) / MANIFEST).exists()
        ]

    def _folder_numbers(self) -> list[int]:
        return sorted(int(child.name) for child in children(self.folder) if child.name.isdecimal())

    def path(self, number: int) -> Location:
        return self.folder / str(number)

    def current(self) -> int | None:
        text = self._pointer.read_text() if self._pointer.is_file() else ""
        return int(text) if text.strip().isdecimal() else None

    def read(self, number: int | None) -> Version | None:
        return Version.read(self.path(number)) if number else None

    def remove(self, number: int) -> None:
        """Removes a version, atomically if it is on a disk. Files that the user put in it stay."""
        folder = self.path(number)
        if isinstance(folder, Path) and not foreign_files(folder):
            remove_folder(folder.rename(temporary_name(folder)))
        else:
            remove_manifest_files(folder)

    def refuse_foreign_files(self) -> None:
        """Raises if publishing would replace anything but a link to a version or a copy of one."""
        path = self.published
        if isinstance(path, Url):
            is_ours = self.current() is not None or bool(manifest_files(path))
        elif path.is_symlink():
            is_ours = path.readlink().parts[-3:-1] == ("versions", path.name)
        else:
            is_ours = bool(manifest_files(path))
            added = foreign_files(path) if is_ours else []
            if added:
                raise TextmillError(f"{added[0]} is in a folder that publishing replaces. Move it.")
        if not is_ours and path.exists():
            raise TextmillError(f"{path} was not made by textmill. Move it, or rename the model.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields an empty local folder, to be filled and then passed to `add`."""
        if isinstance(self._pointer, Url):
            draft = Path(tempfile.mkdtemp(prefix="textmill-"))
        else:
            draft = temporary_name(self._pointer)
            draft.mkdir(parents=True)
        try:
            yield draft
        finally:
            remove_folder(draft)

    def add(self, draft: Path) -> int:
        number = max(self._folder_numbers(), default=0) + 1
        folder = self.path(number)
        if isinstance(folder, Url):
            copy_folder(draft, folder, last=MANIFEST)
        else:
            for file in filter(Path.is_file, draft.rglob("*")):
                fsync_file(file)
            draft.rename(folder)
        return number

    def publish(self, number: int) -> None:
        version = self.path(number)
        if self.current() != number:
            self.refuse_foreign_files()
            write_text(self._pointer, str(number))
        if isinstance(version, Path) and isinstance(self.published, Path):
            _link(version, self.published)
        elif _content_digest(version) != _content_digest(self.published):
            with local_copy(version) as copy:
                remove_manifest_files(self.published)
                copy_folder(copy, self.published, last=MANIFEST)


def _link(version: Path, published: Path) -> None:
    if _is_link_or_copy(version, published):
        return
    published.parent.mkdir(exist_ok=True)
    new = temporary_name(published)
    old = temporary_name(published)
    try:
        new.symlink_to(Path("..", *version.parts[-3:]), target_is_directory=True)
    except OSError:  # Windows, without the right to make links
        shutil.copytree(version, new)
    # Only a link can replace a link in one step. A folder has to be moved aside first.
    if published.is_dir() and not (published.is_symlink() and new.is_symlink()):
        published.rename(old)
    new.replace(published)
    remove_folder(old)


def _is_link_or_copy(version: Path, published: Path) -> bool:
    names = [file.name for file in version.iterdir() if file.is_file()]
    if published.resolve() == version.resolve():
        return True
    if published.is_symlink():
        return False
    equal_names, _, _ = filecmp.cmpfiles(version, published, names)
    return equal_names == names


def _content_digest(folder: Location) -> str | None:
    manifest = Manifest.read(folder / MANIFEST)
    return manifest.content if manifest else None


def find_model(model: str | Location) -> Location:
    """Returns the folder that `WORKSPACE/models/NAME` or `WORKSPACE/models/NAME@N` stands for."""
    path = locate(model)
    name, at_sign, number = path.name.rpartition("@")
    if at_sign and number.isdecimal() and not path.exists():
        versions = Versions(path.parent.parent, name)
        numbers = versions.numbers()
        if int(number) not in numbers:
            advice = suggest(number, map(str, numbers))
            raise TextmillError(f"{model}: there is no such version. {advice}")
        return versions.path(int(number))
    if isinstance(path, Url) and path.parent.name == "models":
        # The copy there is for other tools. Only the pointer switches atomically.
        versions = Versions(path.parent.parent, path.name)
        if current := versions.current():
            return versions.path(current)
    if (path / "model.json").is_file():
        return path.resolve() if isinstance(path, Path) else path
    nearby = _models_near(path)
    advice = suggest(str(path), nearby) if nearby else "Models lie in WORKSPACE/models/NAME."
    raise TextmillError(f"{model} is no model. {advice}")


def version_label(folder: Location) -> str:
    """`NAME@N` for a version in a workspace, and the folder's own name for any other."""
    is_version = folder.name.isdecimal() and folder.parent.parent.name == "versions"
    return f"{folder.parent.name}@{folder.name}" if is_version else folder.name


def _models_near(path: Location) -> list[str]:
    """Returns the models that a wrong path may have meant: its workspace's, or its siblings."""
    models = []
    with suppress(PermissionError):
        siblings = children(path.parent) if path.parent.name == "models" else []
        for folder in children(path / "models") + siblings:
            if (folder / "model.json").is_file():
                models.append(str(folder))
    return models
