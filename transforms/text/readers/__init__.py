"""Reads a file of any supported format as documents.

To add a format, subclass `Format` in a module of its own and list it in `registry.FORMATS`.
"""

from .reader import Reader, format_of
from .registry import suffix_of

__all__ = ["Reader", "format_of", "suffix_of"]
