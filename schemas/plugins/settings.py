"""Validates a recipe's model or task with the settings class of the user's method or task kind."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, WrapValidator, create_model

from .references import PluginError, is_reference, load_reference
from .snapshot import CodeSnapshot

# By the recipe's key, the class of the object that it must refer to.
_DECLARATIONS = {"method": "Method", "kind": "TaskKind"}


def or_plugin(key: str) -> WrapValidator:
    """For a union of the built-in settings, which `key` chooses among."""

    def validate(given: Any, validate_built_in: Callable[[Any], Any]) -> Any:
        reference = given.get(key) if isinstance(given, dict) else getattr(given, key, None)
        if not is_reference(reference):
            return validate_built_in(given)
        # One level down, as pydantic reports the errors of a union's members.
        settings = settings_class(key, str(reference))
        return TypeAdapter(dict[str, settings]).validate_python({key: given})[key]

    return WrapValidator(validate)


def load_declaration(key: str, reference: str) -> Any:
    """The `Method` or `TaskKind` that a recipe's `method` or `kind` refers to."""
    declared = load_reference(reference)
    expected = _DECLARATIONS[key]
    if type(declared).__name__ != expected:
        raise PluginError(f"{reference} is no textmill.trainers.{expected}, which a {key} must be.")
    return declared


def settings_class(key: str, reference: str) -> Any:
    return _named(load_declaration(key, reference).settings, key, reference)


@cache
def _named(settings: type[BaseModel], key: str, reference: str) -> type[BaseModel]:
    """A subclass whose `key` is the reference, which the user's class need not know."""

    def reduce(self: BaseModel) -> tuple[Any, ...]:
        # The snapshot comes first, so that a worker has the code before it needs the class.
        return _empty_instance, (CodeSnapshot.installed(), key, reference), self.__getstate__()

    fields: Any = {key: (str, reference)}
    named = create_model(settings.__name__, __base__=settings, __doc__=settings.__doc__, **fields)
    named.__reduce__ = reduce
    return named


def _empty_instance(_: CodeSnapshot, key: str, reference: str) -> BaseModel:
    named = settings_class(key, reference)
    return named.__new__(named)
