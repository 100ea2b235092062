"""The `labels` stage: a task's examples by split, and what is doubtful about them."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson
import xxhash

from ....schemas.config.tasks import SPLITS, LabelSettings
from ....schemas.errors import TextmillError
from ....schemas.storage.paths import Location
from ....schemas.workspace.artifacts import File, Part
from .examples import read_examples
from .files import Example, Remarks
from .spellings import refuse_misspellings, refuse_numbers_for_names


def write_splits(how: LabelSettings, folder: Location) -> Part:
    splits, remarks = read_splits(how)
    files = {}
    for split, examples in splits.items():
        data = b"".join(orjson.dumps(example) + b"\n" for example in examples)
        files[split] = File.write(folder / f"{split}.jsonl", partial(Path.write_bytes, data=data))
    counters = {split: len(examples) for split, examples in splits.items()}
    return Part(files=files, counters=counters, notes=remarks.lines())


def stored_splits(part: Part) -> dict[str, list[Example]]:
    lines = {split: file.local().read_bytes().splitlines() for split, file in part.files.items()}
    return {split: [*map(orjson.loads, own)] for split, own in lines.items()}


def read_splits(how: LabelSettings) -> tuple[dict[str, list[Example]], Remarks]:
    remarks, given = Remarks(), {split: getattr(how, split) for split in SPLITS}
    splits = {
        s: read_examples(own, how, remarks) for s, own in given.items() if isinstance(own, list)
    }
    shares = {split: own for split, own in given.items() if isinstance(own, float)}
    splits |= _divided(splits["train"], shares)
    shapes = {
        s: {frozenset(e.keys() & {"pair", "tags", "spans"}) for e in splits[s]} for s in splits
    }
    if len(kinds := set[frozenset[str]]().union(*shapes.values())) > 1:
        having = " and ".join(sorted(", ".join(sorted(kind)) or "one text" for kind in kinds))
        raise TextmillError(f"The task's examples are of different kinds: some have {having}.")
    uses = Counter(x for examples in splits.values() for e in examples for x in labels_in(e))
    if not (how.label_format == "classify" and are_scores([*uses])):
        refuse_misspellings(uses, how.distinct_labels)
        learned = {x for e in splits["train"] for x in labels_in(e)}
        for split in (split for split in splits if split not in shares):
            refuse_numbers_for_names(
                {x for e in splits[split] for x in labels_in(e)}, learned, split
            )
    remarks.notes[:0] = _doubts(splits, how)
    return {split: splits[split] for split in SPLITS if split in splits}, remarks


def labels_in(example: Example) -> list[str]:
    own = [example["label"]] if "label" in example else [s[2] for s in example.get("spans", ())]
    return own + [x for key in ("tags", "labels", "relations") for x in example.get(key, ())]


def unknown_labels(examples: list[Example], known: set[str], whose: str) -> Iterator[str]:
    if new := Counter(x for e in examples for x in labels_in(e) if x not in known):
        some = ", ".join(repr(label) for label, _ in new.most_common(5))
        yield (
            f"Labels of {whose} that train lacks, and that count as mistakes: {len(new):,}, "
            f"used {new.total():,} times ({some})."
        )


def are_scores(labels: list[str]) -> bool:
    """Mostly numbers, some with fractions. A stray `N/A` or `4,5` must not make them classes."""
    distinct, values = {*labels}, list[float]()
    for label in distinct:
        with suppress(ValueError):
            values += filter(math.isfinite, [float(label.replace(",", "."))])
    return 2 * len(values) > len(distinct) and not all(value.is_integer() for value in values)


def _divided(examples: list[Example], shares: dict[str, float]) -> dict[str, list[Example]]:
    """The questions of one article stay together, and so do the copies of one text."""
    keys = [xxhash.xxh3_64_intdigest(e.get("group", e["text"]).encode()) for e in examples]
    groups, homes = sorted({*keys}), dict[int, str]()
    for split, share in shares.items():
        count = max(1, round(share * len(groups)))
        homes |= dict.fromkeys(groups[len(homes) : len(homes) + count], split)
    if len(homes) == len(groups):
        raise TextmillError(
            f"Holding out {' and '.join(shares)} would leave nothing to train on, as there are "
            f"only {len(groups)} distinct texts or articles. Give each split its own file."
        )
    pairs = [(homes.get(key, "train"), e) for key, e in zip(keys, examples, strict=True)]
    return {split: [e for home, e in pairs if home == split] for split in ("train", *shares)}


def _doubts(splits: dict[str, list[Example]], how: LabelSettings) -> Iterator[str]:
    def identity(example: Example) -> str:
        return str([example.get(key) for key in ("text", "pair", "question", "mentions")])

    known = {x for e in splits["train"] for x in labels_in(e)}
    seen = {split: {*map(identity, splits[split])} for split in ("train", "dev")}
    is_scored = how.label_format == "classify" and are_scores([*known])
    for split, examples in ((split, own) for split, own in splits.items() if split != "train"):
        yield from () if is_scored else unknown_labels(examples, known, split)
        for other in SPLITS[: SPLITS.index(split)]:
            if copies := sum(identity(example) in seen[other] for example in examples):
                yield f"Examples of {split} that {other} has too: {copies:,}."
