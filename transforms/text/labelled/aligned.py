"""Texts with a `target`, from records or from two plain files whose lines belong together."""

from collections.abc import Iterator, Sequence

from ....schemas.errors import TextmillError
from .files import Example, LabelledFile
from .words import text_at

_SOURCES = ("source", "src", "input", "text", "document", "article", "prompt", "1")
_TARGETS = ("target", "tgt", "output", "summary", "highlights", "completion", "reference", "2")


def read_aligned(files: Sequence[LabelledFile]) -> Iterator[Example]:
    plain = list[LabelledFile]()
    for file in files:
        if file.explaining(lambda own: iter([own.is_json or own.is_table]))[0]:
            yield from file.explaining(_of_records)
        else:
            plain.append(file)
    if len(plain) % 2:
        raise TextmillError(
            f"{plain[-1].path} has only one side. List the texts' file, and then the targets'."
        )
    for source, target in zip(plain[::2], plain[1::2], strict=True):
        if len(source.lines) != len(target.lines):
            raise TextmillError(
                f"{source.path} has {len(source.lines):,} lines, and {target.path} has "
                f"{len(target.lines):,}. Each line must belong to the other's of its number."
            )
        source.note(f"The texts are in {source.path}, and the targets in {target.path}.")
        for source.line, pair in enumerate(zip(source.lines, target.lines, strict=True), 1):  # noqa: B020
            yield from _whole(source, *pair)


def _of_records(file: LabelledFile) -> Iterator[Example]:
    text, target = file.column("text", _SOURCES), file.column("target", _TARGETS, file.labelled)
    for fields in file.iter_fields():
        yield from _whole(file, text_at(fields, text), text_at(fields, target))


def _whole(file: LabelledFile, text: str, target: str) -> Iterator[Example]:
    if not file.labelled or (text.strip() and target.strip()):
        yield {"text": text.strip(), "target": target.strip()}
    else:
        file.count_flaw("Left out, with one side empty")
