"""A recipe whose source is a folder, and ways to feed it and to check what became of the text."""

import json
import shutil
from pathlib import Path

from helpers import ONE_THREAD, rows, sentences
from textmill.flows import refresh
from textmill.flows.incremental.freshness import describe_freshness
from textmill.schemas.workspace.versions import Versions
from textmill.schemas.workspace.workspace import Workspace


def records(name, count, seed=None):
    """Each text is long enough for deduplication to consider it, and begins like no other."""
    texts = sentences(count, name if seed is None else seed)
    return [
        {"id": f"{name}-{n}", "text": f"{name} {n} {text} {text} {text}"}
        for n, text in enumerate(texts)
    ]


def lines_of(batch):
    return "".join(json.dumps(record) + "\n" for record in batch)


def deliver(recipe, name, batch):
    """Writes a source file atomically, as a careful producer does."""
    path = Path(recipe["corpus"]["sources"][0], name)
    path.with_name(".new").write_text(lines_of(batch))
    return path.with_name(".new").replace(path)


def stream_recipe(folder, **models):
    (folder / "inbox").mkdir()
    recipe = {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(folder / "inbox")], "validation": 0.1},
        "tokenizer": {"size": 300},
        "models": models,
        "tracking": [],
        **ONE_THREAD,
    }
    deliver(recipe, "first.jsonl", records("first", 200))
    return recipe


def take_in(recipe, *overrides, stage=None):
    return refresh(recipe, overrides, local=True, stage=stage)


def with_the_same_ids(recipe, folder):
    """A recipe whose workspace has nothing but the ids of this one's."""
    shutil.copytree(Path(recipe["workspace"], "ids"), folder / "ids")
    (folder / "logs").mkdir()
    (folder / "logs/textmill.log").touch()
    (folder / "workspace.json").write_text(json.dumps({"generation": {"kept": 1}}))
    return recipe | {"workspace": str(folder)}


def unordered(recipe, stage):
    return sorted(json.dumps(row, sort_keys=True) for row in rows(recipe, stage))


def ids_in(recipe, stage="documents"):
    return sorted(row["id"] for row in rows(recipe, stage))


def published(recipe, name):
    return Versions(Path(recipe["workspace"]), name).current()


def freshness(recipe):
    return describe_freshness(Workspace(recipe["workspace"]))


def files_in(recipe, folder=""):
    return [path for path in Path(recipe["workspace"], folder).rglob("*") if path.is_file()]
