"""The examples on which the gate compares a model's versions.

They are copied to `ids/`, so they stay the same when their source is edited, broken or deleted.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from ...schemas.arrow.tables import HELD_OUT, Split, document_names
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import remove_listed
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.kernels.arrays import column, numbers, pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..incremental.provenance import has_trained_on

MOST_CHARACTERS, PASSAGE_CHARACTERS = 1 << 19, 2_000
MOST_PARTITIONS, MOST_TRIPLES, MOST_LABELLED = 16, 5_000, 2_000


def sample_texts(partitions: Sequence[Part], characters: int = MOST_CHARACTERS) -> pa.Table:
    """Passages of the validation documents. The first of each comes before the second of any."""
    partitions = [part for part in partitions if part.counters.get("validation")]
    partitions = partitions[:: 1 + len(partitions) // MOST_PARTITIONS]
    passages = []
    for part in partitions:
        is_held_out = numbers(part.table("selection"), "split") == Split.VALIDATION
        documents = part.table("documents").filter(is_held_out)
        names, hashes = document_names(documents).to_pylist(), documents["hash"].to_pylist()
        for name, digest, text in zip(names, hashes, documents["text"].to_pylist(), strict=True):
            for number, passage in enumerate(_passages(text[:characters])):
                passages.append((number, digest[::-1], (name, digest, passage)))
    rows = [row for *_, row in sorted(passages)]
    ends = np.cumsum([len(passage) for *_, passage in rows])
    return _table(rows[: 1 + int(np.searchsorted(ends, characters))])


def sample_triples(entities: Part) -> pa.Table:
    """Those of `validation`. A graph that has none is asked for the facts that it trains on."""
    base = KnowledgeBase(entities)
    split = Split.VALIDATION if len(base.triples(Split.VALIDATION)) else Split.TRAIN
    heads, relations, tails = np.random.default_rng(0).permutation(base.triples(split)).T
    ends = (base.take(end[:MOST_TRIPLES], "id")["id"].to_pylist() for end in (heads, tails))
    triples = zip(*ends, relations[:MOST_TRIPLES], strict=True)
    return _lines([json.dumps([h, base.relations[r], t, split.label]) for h, t, r in triples])


def sample_labelled(labels: Part) -> pa.Table:
    return _lines(labels.files["dev"].local().read_text("utf-8").split("\n")[:-1][:MOST_LABELLED])


def unseen_texts(examples: pa.Table, versions: Sequence[Manifest]) -> pa.Table:
    """Text that has moved into training, as when less is held out, can judge no longer."""
    for version in versions:
        is_seen = has_trained_on(version, column(examples, "id"), column(examples, "hash"))
        examples = examples.filter(~is_seen)
    return examples


def unseen_labelled(examples: pa.Table, labels: Part) -> pa.Table:
    training = _lines(labels.files["train"].local().read_text("utf-8").split("\n"))
    return examples.filter(pc.invert(pc.is_in(examples["hash"], column(training, "hash"))))


def store(workspace: Workspace, examples: pa.Table) -> str:
    """Gives the name of their folder in `ids/`. Models with the same examples share it."""
    rows = [tuple(row.values()) for row in examples.to_pylist()]  # with nothing of dropped rows
    name = f"held-out-{fingerprint([text for *_, text in rows])}"

    def fill(path: Path) -> None:
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, HELD_OUT) as file:
            file.write_table(_table(rows))

    if not Manifest.read((folder := workspace.ids / name) / MANIFEST):
        files = {"examples": File.write(folder / "examples.arrow", fill, sync=True)}
        Manifest("held-out", "", {}, {}, [Part(files=files)]).write(folder / MANIFEST)
    return name


def read(workspace: Workspace, name: str) -> pa.Table:
    """No rows if their file is lost."""
    manifest = Manifest.read(workspace.ids / name / MANIFEST)
    return manifest.parts[0].table("examples") if manifest else HELD_OUT.empty_table()


def remove_excluded(workspace: Workspace, ledger: Ledger) -> None:
    """From the stored examples of every model."""
    hashes = [bytes.fromhex(digest) for found in ledger.excluded_texts.values() for digest in found]
    for name in workspace.read_state().held_out_folders() if ledger.excluded else ():
        examples = read(workspace, name)
        by_id = pc.is_in(examples["id"], pa.array(ledger.excluded, pa.string()))
        by_text = pc.is_in(examples["hash"], pa.array(hashes, pa.binary(16)))
        if len(rest := examples.filter(pc.invert(pc.or_(by_id, by_text)))) < len(examples):
            stored = store(workspace, rest)
            with workspace.changing_state() as state:
                for gate in (gate for gate in state.gates.values() if gate.examples == name):
                    gate.examples = stored
            remove_listed(workspace.ids / name)


def _passages(text: str) -> list[str]:
    """Cut at spaces, where the text has any."""
    passages, start = [], 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        passages.append(text[start:end].strip())
        start = end
    return [passage for passage in passages if passage]


def _lines(lines: list[str]) -> pa.Table:
    return _table([("", xxhash.xxh3_128_digest(line.encode()), line) for line in lines])


def _table(rows: Sequence[tuple[str, bytes, str]]) -> pa.Table:
    columns = [*zip(*rows, strict=True)] or [[]] * len(HELD_OUT)
    return pa.table([*map(list, columns)], schema=HELD_OUT)
