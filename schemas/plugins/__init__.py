"""The user's own steps, readers, methods and task kinds, which a recipe names as `module:name`."""

from .names import is_reference, module_of
from .references import PluginError, blaming, code_digest, describe, load_reference
from .snapshot import CodeSnapshot

__all__ = [
    "CodeSnapshot",
    "PluginError",
    "blaming",
    "code_digest",
    "describe",
    "is_reference",
    "load_reference",
    "module_of",
]
