"""A reader of the user's own: a function from an open binary file to its records.

The records become JSON lines, so `text_field`, `id_field` and `where` work as for any other file.
"""

import json
from collections.abc import Iterator, Mapping
from tempfile import TemporaryFile

from ....schemas.errors import TextmillError
from ....schemas.plugins import describe_plugin_error, load_reference
from ....schemas.storage.paths import Location
from .decoding import UnreadableError, decompressed


def json_lines_of(reference: str, path: Location) -> Iterator[bytes]:
    read = load_reference(reference)
    # A copy gives the function a decompressed and seekable file, even from a bucket.
    with TemporaryFile() as file:
        file.writelines(decompressed(path))
        file.seek(0)
        try:
            yield from map(_as_json_line, read(file))
        except (TextmillError, UnreadableError):
            raise
        except Exception as error:
            raise UnreadableError(
                f"{reference} failed: {describe_plugin_error(error, reference)}"
            ) from error


def _as_json_line(record: object) -> bytes:
    if isinstance(record, str):
        record = {"text": record}
    if not isinstance(record, Mapping):
        raise TypeError(f"it gave a {type(record).__name__}, and not a str or a dict")
    return json.dumps(dict(record), default=_as_text).encode() + b"\n"


def _as_text(value: object) -> str:
    """Dates and the like count as they print. Bytes would print as b'...'."""
    if isinstance(value, bytes | bytearray):
        raise TypeError("a record has bytes in it. Decode them")
    return str(value)
