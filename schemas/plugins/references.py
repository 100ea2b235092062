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
from .snapshot import CodeSnapshot, ModuleSource, imported_from, read_modules


class PluginError(TextmillError):
    """The user's own code cannot be loaded, or has raised an exception."""


def is_reference(name: object) -> bool:
    if not isinstance(name, str):
        return False
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), attribute])


def load_reference(reference: str) -> Any:
    name, _, attribute = reference.partition(":")
    if name == "__main__":
        raise PluginError(f"{reference}: workers cannot import a script. Move it to a module.")
    try:
        module = import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise PluginError(
                f"{reference}: there is no module {name!r}. Put {name.replace('.', '/')}.py beside "
                "the recipe, install it, or name its folder in PYTHONPATH."
            ) from None
        raise PluginError(
            f"{reference} cannot be imported: {describe(error, reference)}"
        ) from error
    if not hasattr(module, attribute):
        known = [each for each in vars(module) if not each.startswith("_")]
        raise PluginError(f"{reference}: {name} has no {attribute!r}. {suggest(attribute, known)}")
    return getattr(module, attribute)


def code_digest(reference: str) -> str:
    """A hash of the module's source, with all that it imports from its folder or package."""
    name = reference.partition(":")[0]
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
    depth = name.count(".") + file.endswith("__init__.py")
    return read_modules(Path(file).parents[depth], [name], only=name.partition(".")[0])


def describe(error: Exception, reference: str) -> str:
    """The exception, with the last line of the user's code that it passed."""
    message = traceback.format_exception_only(error)[-1].strip().rstrip(".")
    place = _place_in_user_code(error, reference)
    return f"{message} ({place})." if place else f"{message}."


@contextmanager
def blaming(reference: str) -> Iterator[None]:
    """Turns an exception that has passed through the user's code into an error that names it."""
    try:
        yield
    except (TextmillError, MemoryError):
        raise
    except Exception as error:
        if not (is_reference(reference) and _place_in_user_code(error, reference)):
            raise
        raise PluginError(f"{reference} failed: {describe(error, reference)}") from error


def _place_in_user_code(error: Exception, reference: str) -> str:
    packages = {reference.partition(":")[0].partition(".")[0], *CodeSnapshot.installed().modules}
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] in packages:
            place = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return place
