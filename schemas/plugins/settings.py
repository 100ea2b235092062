"""Validates a recipe's model or task with the settings class of the user's method or task kind."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, WrapValidator, create_model

from .names import is_reference
from .references import PluginError, load_reference
from .snapshot import CodeSnapshot

# By the recipe's key, the class of the object that it must refer to.
_DECLARATIONS = {"method": "Method", "kind": "TaskKind"}


def or_plugin(key: str) -> WrapValidator:
    """Extends a union of built-in settings, which `key` chooses among, to the user's own."""

    def validate(value: Any, validate_built_in: Callable[[Any], Any]) -> Any:
        reference = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
        if not is_reference(reference):
            return validate_built_in(value)
        # It is validated inside a mapping, so that errors have the same path as a union member's.
        settings = settings_class(key, str(reference))
        adapter = TypeAdapter(dict[str, settings])  # pyright: ignore[reportInvalidTypeForm]
        return adapter.validate_python({key: value})[key]

    return WrapValidator(validate)


def load_declaration(key: str, reference: str) -> Any:
    """Returns the `Method` or `TaskKind` that a recipe's `method` or `kind` refers to."""
    declared = load_reference(reference)
    expected = _DECLARATIONS[key]
    # Classes are compared by name, since schemas cannot import trainers. A `TaskKind` is a subclass
    # of `Method`, so the most derived of the two counts.
    bases = (base.__name__ for base in type(declared).__mro__)
    if next((name for name in bases if name in _DECLARATIONS.values()), None) != expected:
        raise PluginError(f"{reference} is no textmill.trainers.{expected}, which a {key} must be.")
    return declared


def settings_class(key: str, reference: str) -> Any:
    return _with_reference(load_declaration(key, reference).settings, key, reference)


@cache
def _with_reference(settings: type[BaseModel], key: str, reference: str) -> type[BaseModel]:
    """Returns a subclass whose `key` is the reference, which the user's class need not know."""

    def reduce(self: BaseModel) -> tuple[Any, ...]:
        # The snapshot comes first, so that a worker has the code before it needs the class.
        return _empty_instance, (CodeSnapshot.installed(), key, reference), self.__getstate__()

    fields: Any = {key: (str, reference)}
    subclass = create_model(
        settings.__name__, __base__=settings, __doc__=settings.__doc__, **fields
    )
    subclass.__reduce__ = reduce
    return subclass


def _empty_instance(_: CodeSnapshot, key: str, reference: str) -> BaseModel:
    subclass = settings_class(key, reference)
    return subclass.__new__(subclass)
