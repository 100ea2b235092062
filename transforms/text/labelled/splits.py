"""The `labels` stage, which reads a task's examples by split and checks them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson
import xxhash

from ....schemas.config.labels import SPLITS, LabelSettings, RetrievalFiles
from ....schemas.errors import TextmillError
from ....schemas.storage.paths import Location
from ....schemas.workspace.artifacts import File, Part
from .collections import Collection, IsExcluded, nothing_excluded
from .examples import read_examples
from .files import Example, Remarks
from .spellings import refuse_misspellings, refuse_numbers_for_names

Splits = dict[str, list[Example]]
DOCUMENTS = "documents"  # the further file of a retrieval task, with each `id` and `text`


def write_splits(
    settings: LabelSettings, folder: Location, is_excluded: IsExcluded = nothing_excluded
) -> Part:
    """Only a retrieval task has documents to exclude."""
    if isinstance(settings, RetrievalFiles):
        splits, remarks = read_collection(settings, is_excluded)
    else:
        splits, remarks = read_splits(settings)
    files = {}
    for split, examples in splits.items():
        data = b"".join(orjson.dumps(example) + b"\n" for example in examples)
        files[split] = File.write(folder / f"{split}.jsonl", partial(Path.write_bytes, data=data))
    counters = {split: len(examples) for split, examples in splits.items()}
    return Part(files=files, counters=counters, notes=remarks.lines())


def load_splits(part: Part) -> Splits:
    return {split: load_records(part, split) for split in part.files if split in SPLITS}


def load_records(part: Part, name: str) -> list[Example]:
    return list(map(orjson.loads, part.files[name].local().read_bytes().splitlines()))


def read_collection(
    settings: RetrievalFiles, is_excluded: IsExcluded = nothing_excluded
) -> tuple[Splits, Remarks]:
    """Gives the `DOCUMENTS` too. Train and dev may be empty."""
    remarks = Remarks()
    collection = Collection(settings, remarks, is_excluded)
    splits: Splits = {"train": [], "dev": []}
    sources = {split: getattr(settings, split) for split in SPLITS}
    for split, paths in sources.items():
        if paths and isinstance(paths, list):
            splits[split] = collection.read_split(paths)
    if splits["train"]:
        shares = {split: share for split, share in sources.items() if isinstance(share, float)}
        splits |= _hold_out(splits["train"], shares)
    remarks.notes = [*_split_warnings(splits, settings), *remarks.notes]
    documents = [{"id": id, "text": text} for id, text in collection.documents.items()]
    return splits | {DOCUMENTS: documents}, remarks


def read_splits(settings: LabelSettings) -> tuple[Splits, Remarks]:
    """The setting of each split is either a list of files, or a share of train to hold out."""
    remarks = Remarks()
    splits: Splits = {}
    held_out_shares: dict[str, float] = {}
    for split in SPLITS:
        source = getattr(settings, split)
        if isinstance(source, list):
            splits[split] = read_examples(source, settings, remarks)
        elif isinstance(source, float):
            held_out_shares[split] = source
    splits_with_files = list(splits)
    splits |= _hold_out(splits["train"], held_out_shares)

    _refuse_mixed_examples(splits)
    label_counts = _count_labels(example for examples in splits.values() for example in examples)
    if not _is_regression(settings, label_counts):
        refuse_misspellings(label_counts, settings.distinct_labels)
        train_labels = _count_labels(splits["train"])
        for split in splits_with_files:
            refuse_numbers_for_names(_count_labels(splits[split]), train_labels, split)
    remarks.notes = [*_split_warnings(splits, settings), *remarks.notes]
    return {split: splits[split] for split in SPLITS if split in splits}, remarks


def labels_in(example: Example) -> list[str]:
    if "label" in example:
        labels = [example["label"]]
    else:
        labels = [span[2] for span in example.get("spans", ())]
    for key in ("tags", "labels", "relations"):
        labels += example.get(key, ())
    return labels


def unknown_labels(examples: list[Example], known: set[str], source: str) -> Iterator[str]:
    """Yields a warning if the examples have labels that are not `known`."""
    counts = _count_labels(examples)
    unknown = Counter({label: count for label, count in counts.items() if label not in known})
    if unknown:
        commonest = ", ".join(repr(label) for label, _ in unknown.most_common(5))
        yield (
            f"Labels of {source} that train lacks, and that count as mistakes: {len(unknown):,}, "
            f"used {unknown.total():,} times ({commonest})."
        )


def are_scores(labels: Iterable[str]) -> bool:
    """Whether most are numbers, and some have fractions. A stray `N/A` or `4,5` does not matter."""
    distinct = set(labels)
    numbers: list[float] = []
    for label in distinct:
        with suppress(ValueError):
            number = float(label.replace(",", "."))
            if math.isfinite(number):
                numbers.append(number)
    return 2 * len(numbers) > len(distinct) and not all(number.is_integer() for number in numbers)


def _count_labels(examples: Iterable[Example]) -> Counter[str]:
    return Counter(label for example in examples for label in labels_in(example))


def _is_regression(settings: LabelSettings, labels: Iterable[str]) -> bool:
    return settings.label_format == "classify" and are_scores(labels)


def _refuse_mixed_examples(splits: Splits) -> None:
    key_sets = {
        frozenset(example.keys() & {"pair", "tags", "spans"})
        for examples in splits.values()
        for example in examples
    }
    if len(key_sets) > 1:
        listed = " and ".join(sorted(", ".join(sorted(keys)) or "one text" for keys in key_sets))
        raise TextmillError(f"The task's examples are of different kinds: some have {listed}.")


def _hold_out(examples: list[Example], shares: dict[str, float]) -> Splits:
    """Splits by hash, so the questions of one article stay together, as do copies of one text."""
    groups = [
        xxhash.xxh3_64_intdigest(example.get("group", example["text"]).encode())
        for example in examples
    ]
    distinct_groups = sorted(set(groups))
    split_of_group: dict[int, str] = {}
    for split, share in shares.items():
        start = len(split_of_group)
        count = max(1, round(share * len(distinct_groups)))
        split_of_group |= dict.fromkeys(distinct_groups[start : start + count], split)
    if len(split_of_group) == len(distinct_groups):
        raise TextmillError(
            f"Holding out {' and '.join(shares)} would leave nothing to train on, as there are "
            f"only {len(distinct_groups)} distinct texts or articles. Give each split its own file."
        )
    splits: Splits = {split: [] for split in ("train", *shares)}
    for group, example in zip(groups, examples, strict=True):
        splits[split_of_group.get(group, "train")].append(example)
    return splits


def _split_warnings(splits: Splits, settings: LabelSettings) -> Iterator[str]:
    """Warns of labels that train lacks, and of examples that leak between splits."""

    def inputs_of(example: Example) -> str:
        return str([example.get(key) for key in ("text", "pair", "question", "mentions")])

    train_labels = set(_count_labels(splits["train"]))
    is_regression = _is_regression(settings, train_labels)
    inputs = {split: set(map(inputs_of, splits[split])) for split in ("train", "dev")}
    for split, examples in splits.items():
        if split == "train":
            continue
        if not is_regression:
            yield from unknown_labels(examples, train_labels, split)
        for earlier in SPLITS[: SPLITS.index(split)]:
            if copies := sum(inputs_of(example) in inputs[earlier] for example in examples):
                yield f"Examples of {split} that {earlier} has too: {copies:,}."
