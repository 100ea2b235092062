"""Replaces the numbers in the `ClassLabel` columns of Hugging Face's `datasets` with names."""

import json
from collections.abc import Sequence

from .....schemas.errors import TextmillError
from .....schemas.storage.paths import Location, locate
from ...readers.records import JsonObject, Record, RecordFile
from ...readers.tabular.printed import parse_printed
from ...readers.values import stringify
from ..files import LabelledFile

INFO_FILE = "dataset_info.json"


def dataset_info_beside(path: Location) -> Location | None:
    info_path = path.parent / INFO_FILE
    return info_path if info_path.is_file() else None


def with_class_names(file: LabelledFile, records: list[Record]) -> list[Record]:
    """A negative number means that there is no label, and becomes None."""
    features = {
        column: feature
        for column, feature in _read_features(file).items()
        if "ClassLabel" in stringify(feature)
    }
    if not features or not file.labelled:
        return records
    decoded = []
    for line, fields in records:
        file.line = line
        labels = {
            column: _decode(file, parse_printed(fields[column]), feature)
            for column, feature in features.items()
            if column in fields
        }
        decoded.append(Record(line, fields | labels))
    return decoded


def _read_features(file: LabelledFile) -> JsonObject:
    """Looks in the metadata of the file's schema, and then in an info file beside it."""
    if metadata := RecordFile(file.path, file.settings).metadata.get(b"huggingface"):
        return json.loads(metadata).get("info", {}).get("features") or {}
    info_path = dataset_info_beside(locate(file.path))
    if not info_path:
        return {}
    try:
        info = json.loads(info_path.read_bytes())
    except ValueError as error:
        message = f"{info_path} is not valid JSON ({error}). Mend or remove it."
        raise TextmillError(message) from None
    features = info.get("features") if isinstance(info, dict) else None
    return features if isinstance(features, dict) else {}


def _decode(file: LabelledFile, value: object, feature: object) -> object:
    """Walks a value and its feature together, and names each number that is a ClassLabel."""
    if isinstance(feature, list):
        return _decode(file, value, feature[0])
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:  # This is a Sequence or a List.
        return _decode(file, value, feature["feature"])
    if isinstance(value, list):
        return [_decode(file, item, feature) for item in value]
    if isinstance(value, dict):
        return {name: _decode(file, inner, feature.get(name)) for name, inner in value.items()}
    if feature.get("_type") != "ClassLabel":
        return value
    return _class_name(file, value, feature.get("names") or ())


def _class_name(file: LabelledFile, value: object, names: Sequence[str]) -> object:
    number = stringify(value).strip()
    if not number.removeprefix("-").isdecimal():
        return value
    if int(number) < 0:
        return None
    # If `relabel` names the numbers, it takes precedence over the file's names.
    if not names or any(key.isdecimal() and key not in names for key in file.settings.relabel):
        return value
    if int(number) >= len(names):
        raise ValueError(
            f"the label {number} is beyond the {len(names)} names of its ClassLabel. Save the "
            "dataset again with all its names, or name the numbers with relabel."
        )
    return names[int(number)]
