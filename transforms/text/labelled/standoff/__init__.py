"""Reads the formats that list a document's mentions apart from its text: PubTator and brat."""

from ..files import LabelledFile
from . import brat, pubtator
from .documents import AnnotatedDocument

# The label formats that are read from these files.
STANDOFF_KINDS = ("tag", "link")


def is_standoff(file: LabelledFile) -> bool:
    return brat.is_annotation_file(file.path) or pubtator.recognises(file)


def read_documents(file: LabelledFile) -> list[AnnotatedDocument]:
    if brat.is_annotation_file(file.path):
        return [brat.read_document(file)]
    return pubtator.read_documents(file)
