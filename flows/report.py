"""`report.html`: one page about a workspace, which needs no other file."""

import time
from collections.abc import Callable
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2

from ..schemas.artifacts import MANIFEST, Manifest
from ..schemas.files import read_json, write_text
from ..schemas.ledger import Ledger
from ..schemas.places import children
from ..schemas.workspace import Record, Workspace
from ..trainers.methods import TRAINERS
from ..trainers.tasks.files import ATTENTION
from ..transforms.text.lines import spellings_of
from .comparing import tables_of, tuned_in
from .corpus_report import describe_corpus
from .curves import as_uri, draw_curves, draw_scores
from .freshness import describe_freshness
from .freshness_wording import backlog_rows, drift_line, version_rows
from .knowledge_report import describe_knowledge
from .rows import read_rows
from .stages import MODEL
from .word_map import HEIGHT, WIDTH
from .wording import duration, edit_label, metric_lines, record_line

MASKED_EXAMPLES, NGRAMS_SHOWN = 6, 60


def write_report(workspace: Workspace) -> None:
    stages, freshness = workspace.read_state().stages, describe_freshness(workspace)
    intact = {name: record for name, record in stages.items() if workspace.is_intact(record)}
    # What was made before a document was excluded may have its words.
    has_exclusions = bool(Ledger.read(workspace.ledger).excluded)
    hides_ngrams = has_exclusions and bool(children(workspace.ids))
    tuned = {name: folder for name, folder in tuned_in(workspace).items() if name in intact}
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"duration": duration, "summary": record_line, "count": "{:,}".format}
    pages.filters["label"] = edit_label
    template = files(__package__ or "").joinpath("report.html").read_text("utf-8")
    page = pages.from_string(template).render(
        title=workspace.root.name,
        stages=stages,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        backlog=backlog_rows(freshness),
        drift=drift_line(freshness["drift"]),
        set_aside=[*freshness["set_aside"].values()],
        histories={n: (*version_rows(m), m["refusal"]) for n, m in freshness["models"].items()},
        map_size=(WIDTH, HEIGHT),
        corpus=describe_corpus(workspace, intact),
        knowledge=describe_knowledge(workspace, intact),
        longest=max(0.001, *(record.seconds for record in stages.values())),
        models={
            n: _model(workspace, r, has_exclusions) for n, r in intact.items() if r.stage == MODEL
        },
        comparisons=[(t, as_uri(draw_scores([t]))) for t in tables_of(tuned)],
        masks=_first_rows(workspace, intact, "masks", MASKED_EXAMPLES),
        lexicons={} if hides_ngrams else _first_rows(workspace, intact, "lexicon", NGRAMS_SHOWN),
    )
    write_text(workspace.report, page)


def _first_rows(
    workspace: Workspace, records: dict[str, Record], stage: str, count: int
) -> dict[str, list[Any]]:
    names = (name for name, record in records.items() if record.stage == stage)
    return {name: list(islice(read_rows(workspace, name), count)) for name in names}


def _words_of_today(workspace: Workspace, record: Record) -> Callable[[str], bool]:
    if not (path := record.input_paths.get("lines")):
        return lambda _: True
    lines = Manifest.read(workspace.root / path / MANIFEST)
    words = set(spellings_of(lines.parts[0]).to_pylist() if lines else ())
    return lambda word: word in words or word.startswith("ENTITY/")


def _model(workspace: Workspace, record: Record, has_exclusions: bool) -> dict[str, Any]:
    folder = workspace.root / record.path
    is_shown = _words_of_today(workspace, record) if has_exclusions else lambda _: True
    method = TRAINERS[record.settings["method"]].settings
    history, nearest = read_json(folder / "history.json"), folder / "neighbors.json"
    labels = read_json(folder / "map.json") if nearest.exists() else []
    return {
        "summary": method.__doc__,
        "version": folder.name,
        "settings": {
            key: value
            for key, value in record.settings.items()
            if key not in ("words", "normalize", "refresh") and value not in (None, {}, "")
        },
        "metrics": metric_lines(read_json(folder / "metrics.json")),
        "curves": draw_curves(history, record.settings["method"]) if history else None,
        "neighbors": {
            word: [pair for pair in near if is_shown(pair[0])]
            for word, near in (read_json(nearest) if nearest.exists() else {}).items()
            if is_shown(word)
        },
        "attention": read_json(folder / ATTENTION) if (folder / ATTENTION).exists() else None,
        "map": [label for label in labels if is_shown(label["word"])],
    }
