"""Compares a version that has gone on with the published one, and says whether to publish it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas.artifacts import File, Manifest, Part
from ..schemas.files import read_json, write_json
from ..schemas.places import on_disk
from ..schemas.recipe import Recipe
from ..schemas.refresh import Replay
from ..schemas.tables import Split
from ..schemas.versions import Versions
from ..trainers import methods
from ..trainers.knowledge import comparing as entities
from ..trainers.tasks.comparing import Scored
from ..trainers.vectors import comparing as words
from ..transforms.text.arrays import column, numbers, pc
from ..transforms.text.knowledge.base import KnowledgeBase
from .backend import Backend
from .jobs import Jobs
from .plans import Given
from .stages import INIT, LABELS, Node
from .task_wording import SCORES
from .trackers import Subject
from .tracking import Tracking
from .wording import COMPARED

MOST_CHARACTERS, ENOUGH_BYTES = 1 << 20, 1 << 16
FEWEST_CHARACTERS = 5_000  # of one document


def judge(node: Node, given: Given, out: Path, jobs: Jobs, backend: Backend) -> str:
    """Why the version in `out` is refused, or nothing. The comparison joins its metrics."""
    assert given.plan.last and given.replay
    last, recipe, metrics = given.plan.last, jobs.recipe, read_json(out / "metrics.json")
    compared = metrics.setdefault("refresh", {})
    if node.has_vectors:
        documents = given.documents if node.has_words else None
        texts = _judged_texts(documents, given.replay) if documents else {}
        with on_disk(last.folder) as before:
            compared |= _compare_vectors(before, out, given.inputs, texts, recipe)
    refusal = refusal_of(compared, recipe.refresh.tolerance)
    if node.gate and given.labels and not refusal:
        own = _compare_on_task(node.gate, given.labels, last.manifest, out, jobs, backend)
        compared["task"], refusal = own, task_refusal(own, recipe.refresh.tolerance)
    write_json(out / "metrics.json", metrics)
    return refusal


def _compare_vectors(
    last: Path, new: Path, inputs: dict[str, Manifest], texts: dict[str, pa.Array], recipe: Recipe
) -> dict[str, Any]:
    """A network has compared itself already, on its own losses."""
    found: dict[str, Any] = {"cosine": {}}
    if "entities" in inputs or "mentions" in inputs:
        found["cosine"]["entities"] = entities.frequent_cosine(last, new)
    if "lines" in inputs:
        before, after = methods.load(last), methods.load(new)
        size = len(before) - len(getattr(before, "entities", ()))
        found["cosine"]["words"] = words.frequent_cosine(before, after, size)
        found["measure"] = "context error"
        for name in (name for name in texts if name != "earlier" or "pinned" not in found):
            if errors := words.context_errors(before, after, texts[name], recipe.words):
                found[name] = errors
    elif "entities" in inputs:
        base = KnowledgeBase(inputs["entities"].parts[0])
        found |= {"measure": "1 - MRR", **entities.ranking_errors(last, new, base)}
    return found


def _judged_texts(documents: Manifest, replay: Replay) -> dict[str, pa.Array]:
    """The generation's first held-out text, or with too little of that all that is not new."""
    old = [part for part in documents.parts if part.batch <= replay.since]
    first = _sample([p for p in documents.parts if p.batch <= replay.pinned], Split.VALIDATION)
    new = _sample([part for part in documents.parts if part.batch > replay.since], Split.VALIDATION)
    earlier = _sample(old, Split.TRAIN)
    return {
        "pinned": first if first.nbytes > ENOUGH_BYTES else _sample(old, Split.VALIDATION),
        "earlier": earlier if len(earlier) or len(new) else _sample(documents.parts, Split.TRAIN),
        "new": new,
    }


def refusal_of(compared: dict[str, Any], tolerance: float) -> str:
    """Nothing if it is good enough. What two standard errors explain is not held against it."""
    if not (text := next((t for t in COMPARED if t in compared), None)):
        return ""
    before, after, noise = (compared[text].get(key, 0) for key in ("before", "after", "noise"))
    if after <= before * (1 + tolerance) + 2 * noise:
        return ""
    return (
        f"its {compared['measure']} on {COMPARED[text]} rose from {before:.3f} to {after:.3f}, "
        f"by more than {100 * tolerance:g}% (refresh.tolerance)"
    )


def _compare_on_task(
    node: Node, labels: Manifest, last: Manifest, out: Path, jobs: Jobs, backend: Backend
) -> dict[str, Any]:
    """Fine-tunes both versions, and reads their scores on dev."""
    new = replace(last, parts=[Part(files={path.name: File.at(path) for path in out.iterdir()})])
    quiet = Tracking([], Subject("", node.name, "", {}), jobs.workspace.logs, backend.observer)
    scores = []
    for job in jobs.trials(node, [{LABELS: labels, INIT: each} for each in (last, new)], out):
        with Versions(jobs.workspace.root, node.name).draft() as draft:
            jobs.run(replace(job, out=draft), backend, quiet)
            scores.append(Scored.read(draft.joinpath, "dev"))
    before, after = scores
    means = {"before": before.by_seed.mean(), "after": after.by_seed.mean()}
    noise = after.gain_over(before).error
    return {"name": node.users[0], "score": after.name, **means, "noise": noise}


def task_refusal(compared: dict[str, Any], tolerance: float) -> str:
    before, after = compared["before"], compared["after"]
    if after >= before - tolerance * abs(before) - 2 * compared["noise"]:
        return ""
    return (
        f"its {SCORES[compared['score']]} on the dev examples of {compared['name']} fell from "
        f"{before:.1%} to {after:.1%}, by more than {100 * tolerance:g}% (refresh.tolerance)"
    )


def _sample(parts: list[Part], split: Split) -> pa.Array:
    """The starts of documents from all over, of about so many characters in all."""
    total = sum(part.counters.get(split.label, 0) for part in parts)
    parts = [part for part in parts if split.label in part.counters]
    found = [pa.array([], pa.large_string())]
    for part in (some := parts[:: 1 + len(parts) // 16]):
        table, room = part.table("documents"), MOST_CHARACTERS // len(some)
        rows = np.flatnonzero(numbers(part.table("selection"), "split") == split)
        longest = max(FEWEST_CHARACTERS, MOST_CHARACTERS // total)
        sizes = numbers(table, "size")[rows].clip(max=longest)
        texts = column(table, "text").take(rows[:: 1 + sizes.sum() // room])
        found.append(pc.utf8_slice_codeunits(texts, 0, longest))
    return pa.concat_arrays(found)
