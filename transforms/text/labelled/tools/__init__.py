"""Annotation tools' exports as plain records. A tool is a small module and a line in `TOOLS`.

Its module has `recognises`, which looks at a file, and `annotations`, which reads its records.
"""

from ..files import LabelledFile, Record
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
        return [*fasttext.records(file)]
    records = with_class_names(file, file.raw_records)
    for name, tool in TOOLS.items():
        if tool.recognises(file):
            file.tool = name
            file.note(f"Read as an export of {name}.")
            try:
                annotations = [*tool.annotations(file, records)]
            except (AttributeError, KeyError, TypeError):  # a value of another shape
                raise ValueError(f"this record is not as {name} writes them. Mend it.") from None
            return [*records_of(file, annotations)]
    return records
