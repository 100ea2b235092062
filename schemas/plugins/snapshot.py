"""The modules that lie beside a recipe, as they were when the recipe was loaded.

They are imported from this snapshot and not from the disk. So the code that runs is always the code
that a stage's key stands for, and it can be sent to workers that do not see the folder.
"""

import ast
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, resolve_name, spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import TextmillError
from ..storage.paths import Location, locate
from .names import is_reference, module_of, top_package


class ModuleSource(NamedTuple):
    path: str
    text: str

    @property
    def is_package(self) -> bool:
        return locate(self.path).name == "__init__.py"  # a URL may end in options


@dataclass(frozen=True)
class CodeSnapshot:
    """Module sources by name. A process that unpickles a snapshot installs it."""

    modules: dict[str, ModuleSource] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Location, names: Iterable[str]) -> "CodeSnapshot":
        """Reads those of the named modules that are in the folder, and all they use from it."""
        names = list(names)
        named_packages = set(map(top_package, names))

        @cache
        def may_be_local(package: str) -> bool:
            if package in named_packages or _read_module(folder, package):
                return True
            # As in Python, a folder with no __init__.py yields to an installed package. It may be a
            # checkout of textmill, or a folder of data.
            return not _installed_origin(package)

        modules = read_modules(folder, names, may_be_local)
        for name, source in modules.items():
            if "." not in name:
                _refuse_shadowing(name, source)
        return cls(modules)

    @classmethod
    def installed(cls) -> "CodeSnapshot":
        return cls(_FINDER.modules)

    @classmethod
    def from_json(cls, modules: dict[str, Any]) -> "CodeSnapshot":
        return cls({name: ModuleSource(*fields) for name, fields in modules.items()})

    def came_from(self, folder: Location) -> bool:
        """Whether it has modules, which were read from this folder, perhaps on another machine."""
        return any(
            source.path in map(str, _module_paths(folder, name))
            for name, source in self.modules.items()
        )

    def install(self) -> "CodeSnapshot":
        """Makes these modules importable, in place of the previous snapshot."""
        if self.modules != _FINDER.modules:
            for name in {*self.modules, *_FINDER.modules}:
                sys.modules.pop(name, None)
            _FINDER.modules = self.modules
        if self.modules and _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _install, (self.modules,)


def read_modules(
    folder: Location, names: Iterable[str], includes: Callable[[str], bool]
) -> dict[str, ModuleSource]:
    """Follows imports from these modules, into the top packages that `includes` accepts."""

    def read(name: str) -> ModuleSource | None:
        return _read_module(folder, name) if includes(top_package(name)) else None

    modules = _follow_imports(names, read)
    for name in list(modules):  # a folder without an __init__.py is a package too
        for package in _packages_of(name):
            path = folder / package.replace(".", "/") / "__init__.py"
            modules.setdefault(package, ModuleSource(str(path), ""))
    return dict(sorted(modules.items()))


def imported_from(modules: dict[str, ModuleSource], name: str) -> dict[str, ModuleSource]:
    """Returns the named module, and those of the others that it needs."""
    return dict(sorted(_follow_imports([name], modules.get).items()))


def _follow_imports(
    names: Iterable[str], read: Callable[[str], ModuleSource | None]
) -> dict[str, ModuleSource]:
    modules: dict[str, ModuleSource] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        source = None if name in modules else read(name)
        if source:
            modules[name] = source
            pending += [*_packages_of(name), *_imports_of(name, source)]
    return modules


def _packages_of(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts))]


def _module_paths(folder: Location, name: str) -> list[Location]:
    stem = name.replace(".", "/")
    return [folder / stem / "__init__.py", folder / f"{stem}.py"]


def _read_module(folder: Location, name: str) -> ModuleSource | None:
    for path in _module_paths(folder, name):
        # Unlike `is_file`, `isfile` says no for a folder that a worker's user may not enter.
        exists = os.path.isfile(path) if isinstance(path, Path) else path.is_file()  # noqa: PTH113
        if exists:
            try:
                return ModuleSource(str(path), decode_source(path.read_bytes()))
            except (SyntaxError, UnicodeDecodeError):
                raise TextmillError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
            except OSError as error:
                raise TextmillError(f"{path}: cannot read this module: {error.strerror}.") from None
    return None


def _imports_of(name: str, source: ModuleSource) -> Iterator[str]:
    try:
        tree = ast.parse(source.text)
    except SyntaxError as error:
        raise TextmillError(f"{source.path}, line {error.lineno}: {error.msg}.") from None
    package = name if source.is_package else name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and is_reference(node.value):
            yield module_of(str(node.value))  # a declaration may name a head or a metric so
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue  # Python explains this mistake when the module is imported
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _installed_origin(package: str) -> str | None:
    """Returns the file of the installed module of this name, or the name if it has no file."""
    spec = PathFinder.find_spec(package)
    if spec and spec.origin:
        return spec.origin
    return package if package in sys.stdlib_module_names or package == "textmill" else None


def _refuse_shadowing(name: str, source: ModuleSource) -> None:
    """A file named `tokenizers.py` would take that library away from the whole process."""
    origin = _installed_origin(name)
    is_reserved = name in sys.stdlib_module_names or name == "textmill"
    if is_reserved or (origin and Path(origin).resolve() != Path(source.path).resolve()):
        raise TextmillError(
            f"{source.path} has the name of an installed module ({origin}). Rename it."
        )


class _SnapshotFinder(MetaPathFinder, SourceLoader):
    def __init__(self) -> None:
        self.modules: dict[str, ModuleSource] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if fullname in self.modules else None

    def get_filename(self, fullname: str) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.modules[fullname].path

    def is_package(self, fullname: str) -> bool:
        return self.modules[fullname].is_package

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def get_source(self, fullname: str) -> str:
        return self.modules[fullname].text

    def get_code(self, fullname: str) -> Any:
        source = self.modules[fullname]
        return compile(source.text, source.path, "exec", dont_inherit=True)


_FINDER = _SnapshotFinder()


def _install(modules: dict[str, ModuleSource]) -> CodeSnapshot:
    return CodeSnapshot(modules).install()
