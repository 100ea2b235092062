"""Lazy imports, so that a command loads Beam, torch, Ray and Prefect only if it uses them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def resolve(reference: str, package: str | None) -> Any:
    """Imports and returns the object that `.module:name` refers to."""
    module, _, name = reference.partition(":")
    return getattr(import_module(module, package), name)


def exports(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Builds a package's `__getattr__`. `modules` maps each exported name to its module."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve(f"{modules[name]}:{name}", package)

    return import_attribute
