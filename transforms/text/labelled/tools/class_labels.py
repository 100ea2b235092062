"""The `ClassLabel` columns of Hugging Face's `datasets`, whose numbers stand for names."""

import json
from collections.abc import Sequence
from typing import Any

from .....schemas.errors import TextmillError
from .....schemas.storage.paths import Location, locate
from ...readers.fields import stringify
from ...readers.records import RecordFile
from ...readers.tabular.printed import parse_printed
from ..files import LabelledFile, Record

INFO = "dataset_info.json"


def info_beside(place: Location) -> Location | None:
    info = place.parent / INFO
    return info if info.is_file() else None


def with_class_names(file: LabelledFile, records: list[Record]) -> list[Record]:
    """A negative number means that there is no label, and becomes None."""
    features = {
        name: kind for name, kind in _features(file).items() if "ClassLabel" in stringify(kind)
    }
    if not features or not file.labelled:
        return records
    named = []
    for file.line, fields in records:
        labels = {
            n: _named(file, parse_printed(fields[n]), features[n]) for n in features if n in fields
        }
        named.append(Record(file.line, fields | labels))
    return named


def _features(file: LabelledFile) -> dict[str, Any]:
    if stored := RecordFile(file.path, file.settings).metadata.get(b"huggingface"):
        return json.loads(stored).get("info", {}).get("features") or {}
    if not (info := info_beside(locate(file.path))):
        return {}
    try:
        about = json.loads(info.read_bytes())
    except ValueError as error:
        raise TextmillError(f"{info} is not valid JSON ({error}). Mend or remove it.") from None
    features = about.get("features") if isinstance(about, dict) else None
    return features if isinstance(features, dict) else {}


def _named(file: LabelledFile, value: Any, feature: Any) -> Any:
    if isinstance(feature, list):
        return _named(file, value, feature[0])
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:  # a Sequence or a List
        return _named(file, value, feature["feature"])
    if isinstance(value, list):
        return [_named(file, item, feature) for item in value]
    if isinstance(value, dict):
        return {name: _named(file, inner, feature.get(name)) for name, inner in value.items()}
    if feature.get("_type") != "ClassLabel":
        return value
    return _name(file, value, feature.get("names") or ())


def _name(file: LabelledFile, value: Any, names: Sequence[str]) -> Any:
    if not (number := stringify(value).strip()).removeprefix("-").isdecimal():
        return value
    if int(number) < 0:
        return None
    # A `relabel` of the numbers takes the place of the file's names.
    if not names or any(key.isdecimal() and key not in names for key in file.settings.relabel):
        return value
    if int(number) >= len(names):
        raise ValueError(
            f"the label {number} is beyond the {len(names)} names of its ClassLabel. Save the "
            "dataset again with all its names, or name the numbers with relabel."
        )
    return names[int(number)]
