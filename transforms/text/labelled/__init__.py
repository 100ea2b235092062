"""Reads labelled files as examples, which are plain dicts that each have a `text`.

A span is a half-open range of characters. An example's `words` are the spans of its text's words.
To add a label format, write its reader and list it in `examples.READERS`.
"""

from .examples import files_of, read_examples

__all__ = ["files_of", "read_examples"]
