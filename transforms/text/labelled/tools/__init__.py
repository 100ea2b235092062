"""Converts the exports of annotation tools to plain records.

To add a tool, write a module and list it in `TOOLS`. The module needs `recognises(file)`, which
says if the tool wrote a file, and `annotations(file, records)`, which yields each `Annotation`.
"""

from ...readers.records import Record
from ..files import LabelledFile
from . import argilla, doccano, fasttext, label_studio, prodigy
from .annotations import records_of
from .class_labels import with_class_names

TOOLS = {
    "Label Studio": label_studio,
    "Argilla": argilla,
    "Prodigy": prodigy,
    "doccano": doccano,
}


def plain_records(file: LabelledFile) -> list[Record]:
    if fasttext.recognises(file):
        return list(fasttext.records(file))
    records = with_class_names(file, file.raw_records)
    for name, tool in TOOLS.items():
        if tool.recognises(file):
            file.tool = name
            file.note(f"Read as an export of {name}.")
            try:
                annotations = list(tool.annotations(file, records))
            except (AttributeError, KeyError, TypeError):  # Some value has an unexpected type.
                raise ValueError(f"this record is not as {name} writes them. Mend it.") from None
            return list(records_of(file, annotations))
    return records
