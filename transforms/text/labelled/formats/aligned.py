"""Reads texts with a `target`, from records or from two plain files with aligned lines."""

from collections.abc import Iterator, Sequence

from .....schemas.errors import TextmillError
from ..files import Example, LabelledFile
from ..words import text_at

_SOURCES = ("source", "src", "input", "text", "document", "article", "prompt", "1")
_TARGETS = ("target", "tgt", "output", "summary", "highlights", "completion", "reference", "2")


def read_aligned(files: Sequence[LabelledFile]) -> Iterator[Example]:
    plain_files: list[LabelledFile] = []
    for file in files:
        with file.locating_errors():
            if file.is_json or file.is_table:
                yield from _read_records(file)
            else:
                plain_files.append(file)
    if len(plain_files) % 2:
        raise TextmillError(
            f"{plain_files[-1].path} has only one side of the pairs. List each file of texts, "
            "and then its file of targets."
        )
    for source, target in zip(plain_files[::2], plain_files[1::2], strict=True):
        yield from _read_file_pair(source, target)


def _read_file_pair(source: LabelledFile, target: LabelledFile) -> Iterator[Example]:
    if len(source.lines) != len(target.lines):
        raise TextmillError(
            f"{source.path} has {len(source.lines):,} lines, and {target.path} has "
            f"{len(target.lines):,}. The two files must be aligned line by line."
        )
    source.note(f"The texts are in {source.path}, and the targets in {target.path}.")
    for text, target_text in zip(source.iter_lines(), target.lines, strict=True):
        if example := _example(source, text, target_text):
            yield example


def _read_records(file: LabelledFile) -> Iterator[Example]:
    text_column = file.column("text", _SOURCES)
    target_column = file.column("target", _TARGETS, required=file.labelled)
    for fields in file.iter_fields():
        if example := _example(file, text_at(fields, text_column), text_at(fields, target_column)):
            yield example


def _example(file: LabelledFile, text: str, target: str) -> Example | None:
    if file.labelled and not (text.strip() and target.strip()):
        file.count_flaw("Left out, with one side empty")
        return None
    return {"text": text.strip(), "target": target.strip()}
