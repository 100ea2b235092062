"""The user's own steps, readers, methods and task kinds, which a recipe names as `module:name`."""

from .names import is_reference, module_of
from .references import (
    PluginError,
    code_digest,
    describe_plugin_error,
    explaining_plugin_errors,
    load_reference,
)
from .snapshot import CodeSnapshot

__all__ = [
    "CodeSnapshot",
    "PluginError",
    "code_digest",
    "describe_plugin_error",
    "explaining_plugin_errors",
    "is_reference",
    "load_reference",
    "module_of",
]
