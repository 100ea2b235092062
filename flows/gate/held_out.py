"""The examples on which the gate compares a model's versions.

They are copied to `ids/`, so they stay the same when their source is edited, broken or deleted.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...schemas.arrow.tables import HELD_OUT, Split, document_names
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import remove_manifest_files
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.kernels.arrays import column, numbers, pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..incremental.provenance import has_trained_on

MAX_CHARACTERS = 1 << 19
PASSAGE_CHARACTERS = 2_000
MAX_PARTITIONS = 16
MAX_TRIPLES = 5_000
MAX_LABELLED = 2_000


class _Row(NamedTuple):
    """A row of `HELD_OUT`. The id and the hash of a passage are those of its document."""

    id: str
    hash: bytes
    text: str


def sample_texts(partitions: Sequence[Part], max_characters: int = MAX_CHARACTERS) -> pa.Table:
    """Passages of the validation documents. The first of each comes before the second of any."""
    partitions = [part for part in partitions if part.counters.get("validation")]
    stride = 1 + len(partitions) // MAX_PARTITIONS
    ranked = []
    for part in partitions[::stride]:
        is_held_out = numbers(part.table("selection"), "split") == Split.VALIDATION
        documents = part.table("documents").filter(is_held_out)
        ids = document_names(documents).to_pylist()
        hashes = documents["hash"].to_pylist()
        for id, digest, text in zip(ids, hashes, documents["text"].to_pylist(), strict=True):
            for position, passage in enumerate(_split_into_passages(text[:max_characters])):
                # The reversed hash shuffles the documents, whatever their order in the sources.
                ranked.append((position, digest[::-1], _Row(id, digest, passage)))
    rows = [row for _, _, row in sorted(ranked)]
    ends = np.cumsum([len(row.text) for row in rows])
    return _to_table(rows[: 1 + int(np.searchsorted(ends, max_characters))])


def sample_triples(entities: Part) -> pa.Table:
    """Samples the validation triples, or the training triples of a graph that holds none out."""
    base = KnowledgeBase(entities)
    split = Split.VALIDATION if len(base.triples(Split.VALIDATION)) else Split.TRAIN
    shuffled = np.random.default_rng(0).permutation(base.triples(split))
    heads, relations, tails = shuffled[:MAX_TRIPLES].T
    head_ids = base.take(heads, "id")["id"].to_pylist()
    tail_ids = base.take(tails, "id")["id"].to_pylist()
    lines = [
        json.dumps([head, base.relations[relation], tail, split.label])
        for head, relation, tail in zip(head_ids, relations, tail_ids, strict=True)
    ]
    return _table_of_lines(lines)


def sample_labelled(labels: Part) -> pa.Table:
    lines = labels.files["dev"].local().read_text("utf-8").split("\n")[:-1]
    return _table_of_lines(lines[:MAX_LABELLED])


def unseen_texts(examples: pa.Table, versions: Sequence[Manifest]) -> pa.Table:
    """Drops the text that a version has trained on, as happens when less is held out."""
    for version in versions:
        is_seen = has_trained_on(version, column(examples, "id"), column(examples, "hash"))
        examples = examples.filter(~is_seen)
    return examples


def unseen_labelled(examples: pa.Table, labels: Part) -> pa.Table:
    training = _table_of_lines(labels.files["train"].local().read_text("utf-8").split("\n"))
    return examples.filter(pc.invert(pc.is_in(examples["hash"], column(training, "hash"))))


def store(workspace: Workspace, examples: pa.Table) -> str:
    """Returns the name of their folder in `ids/`. Models with the same examples share it."""
    # The table is built anew, so that its buffers hold no bytes of rows that were dropped.
    rows = [_Row(*row.values()) for row in examples.to_pylist()]
    name = f"held-out-{fingerprint([row.text for row in rows])}"
    folder = workspace.ids / name

    def write_examples(path: Path) -> None:
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, HELD_OUT) as file:
            file.write_table(_to_table(rows))

    if not Manifest.read(folder / MANIFEST):
        files = {"examples": File.write(folder / "examples.arrow", write_examples, sync=True)}
        Manifest("held-out", "", {}, {}, [Part(files=files)]).write(folder / MANIFEST)
    return name


def read(workspace: Workspace, name: str) -> pa.Table:
    """The table is empty if its file is lost."""
    manifest = Manifest.read(workspace.ids / name / MANIFEST)
    return manifest.parts[0].table("examples") if manifest else HELD_OUT.empty_table()


def remove_excluded(workspace: Workspace, ledger: Ledger) -> None:
    """Removes the excluded documents from the stored examples of every model."""
    if not ledger.excluded:
        return
    ids = pa.array(ledger.excluded, pa.string())
    digests = [digest for digests in ledger.excluded_texts.values() for digest in digests]
    hashes = pa.array([bytes.fromhex(digest) for digest in digests], pa.binary(16))
    for name in workspace.read_state().held_out_folders():
        examples = read(workspace, name)
        is_excluded = pc.or_(pc.is_in(examples["id"], ids), pc.is_in(examples["hash"], hashes))
        remaining = examples.filter(pc.invert(is_excluded))
        if len(remaining) < len(examples):
            _replace_examples(workspace, name, remaining)


def _replace_examples(workspace: Workspace, old_name: str, examples: pa.Table) -> None:
    new_name = store(workspace, examples)
    with workspace.updating_state() as state:
        for gate in state.gates.values():
            if gate.examples == old_name:
                gate.examples = new_name
    remove_manifest_files(workspace.ids / old_name)


def _split_into_passages(text: str) -> list[str]:
    """Cuts at spaces, where the text has any."""
    passages = []
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        last_space = text.rfind(" ", start + 1, end)
        if end < len(text) and last_space > 0:
            end = last_space
        passages.append(text[start:end].strip())
        start = end
    return [passage for passage in passages if passage]


def _table_of_lines(lines: list[str]) -> pa.Table:
    rows = [_Row(id="", hash=xxhash.xxh3_128_digest(line.encode()), text=line) for line in lines]
    return _to_table(rows)


def _to_table(rows: Sequence[_Row]) -> pa.Table:
    columns = [[row.id for row in rows], [row.hash for row in rows], [row.text for row in rows]]
    return pa.table(columns, schema=HELD_OUT)
