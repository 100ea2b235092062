"""Imports what `module:name` refers to, identifies its source, and explains its errors."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import xxhash

from ..errors import TextmillError, suggest
from .names import is_reference, module_of, top_package
from .snapshot import CodeSnapshot, ModuleSource, imported_from, read_modules


class PluginError(TextmillError):
    """The user's own code cannot be loaded, or has raised an exception."""


def load_reference(reference: str) -> Any:
    name, _, attribute = reference.partition(":")
    if name == "__main__":
        raise PluginError(f"{reference}: workers cannot import a script. Move it to a module.")
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:  # a script may exit as it is imported
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise PluginError(
                f"{reference}: there is no module {name!r}. Put {name.replace('.', '/')}.py beside "
                "the recipe, install it, or name its folder in PYTHONPATH."
            ) from None
        raise PluginError(
            f"{reference} cannot be imported: {describe_plugin_error(error, reference)}"
        ) from error
    if not hasattr(module, attribute):
        known = [member for member in vars(module) if not member.startswith("_")]
        raise PluginError(f"{reference}: {name} has no {attribute!r}. {suggest(attribute, known)}")
    return getattr(module, attribute)


def code_digest(reference: str) -> str:
    """Hashes the module's source, with all that it imports from its folder or package."""
    name = module_of(reference)
    snapshot = CodeSnapshot.installed().modules
    if name in snapshot:
        modules = imported_from(snapshot, name)
    else:
        load_reference(reference)
        modules = _installed_source(name)
    digest = xxhash.xxh3_64()
    for module, source in modules.items():
        digest.update(f"{module}\0{source.text}\0".encode())
    return digest.hexdigest()


@cache  # as Python caches the import, so that an edit counts once the new code runs
def _installed_source(name: str) -> dict[str, ModuleSource]:
    file = getattr(sys.modules[name], "__file__", None)
    if not file:
        return {}
    path = Path(file).parent if Path(file).name == "__init__.py" else Path(file)
    import_root = path.parents[name.count(".")]
    return read_modules(import_root, [name], lambda package: package == top_package(name))


def describe_plugin_error(error: BaseException, reference: str) -> str:
    """Returns the exception as a sentence, with the last line of the user's code that it passed."""
    message = f"{type(error).__name__}: {error}".strip().rstrip(".:")
    line = _last_user_line(error, reference)
    return f"{message} ({line})." if line else f"{message}."


@contextmanager
def explaining_plugin_errors(reference: str) -> Iterator[None]:
    """Turns an exception that has passed through the user's code into an error that names it."""
    try:
        yield
    except (TextmillError, MemoryError):
        raise
    except Exception as error:
        if not (is_reference(reference) and _last_user_line(error, reference)):
            raise
        raise PluginError(
            f"{reference} failed: {describe_plugin_error(error, reference)}"
        ) from error


def _last_user_line(error: BaseException, reference: str) -> str:
    packages = {top_package(module_of(reference)), *CodeSnapshot.installed().modules}
    last_line = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if top_package(frame.f_globals.get("__name__", "")) in packages:
            last_line = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return last_line
