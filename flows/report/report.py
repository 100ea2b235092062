"""Writes `report.html`, a self-contained page about a workspace."""

import time
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2

from ...schemas.config.corpus import UNMATCHED_IDS_NOTE
from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json, write_text
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL, StageRecord, Workspace
from ...trainers.methods import stored_method
from ...trainers.tasks.files import ATTENTION
from ..incremental.freshness import describe_freshness
from ..incremental.provenance import excluded_in
from ..show.rows import Row, read_rows
from .assessment import assess_models, leading_names
from .corpus_report import describe_corpus
from .curves import as_uri, draw_curves, draw_scores
from .formatting import duration, edit_label, metric_lines, record_line
from .freshness_formatting import Freshness, backlog_rows, drift_line, version_rows
from .knowledge_report import describe_knowledge
from .redaction import Redactor
from .search_formatting import is_winner, search_table
from .task_comparison import compare_models, fine_tuned_in
from .task_formatting import ERROR_HEADERS, Metrics, error_rows
from .word_map import PHONE_WIDTH, WIDTH, arrange_labels

MASKED_EXAMPLES = 6
NGRAMS_SHOWN = 60
_HIDDEN_SETTINGS = ("words", "normalize", "refresh")
_SIGNATURE = b"A textmill workspace"  # it tells our report from a file of the user's


def write_report(workspace: Workspace) -> None:
    """People share the report, so it holds no dropped text, excluded id or local path."""
    if workspace.report.exists() and _SIGNATURE not in workspace.report.read_bytes():
        raise TextmillError(f"{workspace.report} is not textmill's report. Move it, and run again.")
    state = workspace.read_state()
    ledger = Ledger.read(workspace.ledger)
    redactor = Redactor(state.inputs, state.variables)
    freshness = describe_freshness(workspace)
    stages = {name: _redacted(record, redactor) for name, record in state.stages.items()}
    state.forget_outdated()  # an outdated artifact may hold text that has since been dropped
    intact = {name: record for name, record in state.stages.items() if workspace.is_intact(record)}
    tuned = {name: folder for name, folder in fine_tuned_in(workspace).items() if name in intact}
    models = {name: record for name, record in intact.items() if record.stage == MODEL}
    metrics = {
        name: redactor.fields(read_json(workspace.root / record.path / "metrics.json"))
        for name, record in models.items()
    }
    # A refused model's record has the inputs of the version that was not published.
    refused_tasks = {name for name in tuned if freshness["models"][name]["refusal"]}
    current = {name: record for name, record in models.items() if name not in refused_tasks}
    page = _template().render(
        title=redactor.name(workspace.root.name),
        stages=stages,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        backlog=backlog_rows(freshness),
        drift=drift_line(freshness["drift"]),
        set_aside=[redactor.text(path) for path in freshness["set_aside"]],
        histories={
            name: redactor.fields([*_version_table(workspace, name, model), model["refusal"]])
            for name, model in freshness["models"].items()
        },
        error_headers=ERROR_HEADERS,
        assessments=assess_models(metrics, current),
        leading=leading_names(metrics, current),
        corpus=describe_corpus(workspace, intact, redactor),
        knowledge=describe_knowledge(workspace, intact),
        max_seconds=max(0.001, *(record.seconds for record in stages.values())),
        models={
            name: _describe_model(workspace, stages[name], metrics[name], ledger) for name in models
        },
        searches={
            name: (search.task, search_table(search))
            for name, search in state.searches.items()
            if name in models and is_winner(models[name], search)
        },
        comparisons=[
            (comparison, as_uri(draw_scores([comparison]))) for comparison in compare_models(tuned)
        ],
        masks=_first_rows(workspace, intact, "masks", MASKED_EXAMPLES),
        lexicons=_first_rows(workspace, intact, "lexicon", NGRAMS_SHOWN),
    )
    write_text(workspace.report, page)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "duration": duration,
        "summary": record_line,
        "count": "{:,}".format,
        "label": edit_label,
    }
    source = files(__package__ or "").joinpath("report.html").read_text("utf-8")
    return environment.from_string(source)


def _first_rows(
    workspace: Workspace, records: dict[str, StageRecord], stage: str, count: int
) -> dict[str, list[Row]]:
    names = (name for name, record in records.items() if record.stage == stage)
    return {name: list(islice(read_rows(workspace, name), count)) for name in names}


def _redacted(record: StageRecord, redactor: Redactor) -> StageRecord:
    notes = [
        redactor.text(note) for note in record.notes if not note.startswith(UNMATCHED_IDS_NOTE)
    ]
    return record.model_copy(update={"notes": notes, "settings": redactor.fields(record.settings)})


def _version_table(
    workspace: Workspace, name: str, model: Freshness
) -> tuple[list[list[str]], list[str]]:
    """Adds a row for each setting in which the versions differ."""
    rows, headers = version_rows(model)
    versions = Versions(workspace.root, name)
    stored = [versions.read(version["version"]) for version in model["versions"]]
    settings = [version.manifest.settings if version else {} for version in stored]
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [str(each.get(key, "")) for each in settings]
        if key not in _HIDDEN_SETTINGS and len(set(values)) > 1:
            rows.append([f"setting: {key}", *values])
    return rows, headers


def _describe_model(
    workspace: Workspace, record: StageRecord, metrics: Metrics, ledger: Ledger
) -> dict[str, Any]:
    folder = workspace.root / record.path
    history = read_json(folder / "history.json")
    has_excluded_text = bool(excluded_in(workspace.manifest(record.path), ledger))

    def read_sample(name: str) -> Any:
        """A sample of the model's words is not shown if some may come from excluded text."""
        is_shown = (folder / name).exists() and not has_excluded_text
        return read_json(folder / name) if is_shown else None

    points = read_sample("map.json") or []
    return {
        "summary": stored_method(record.settings).settings.__doc__,
        "version": folder.name,
        "settings": {
            key: value
            for key, value in record.settings.items()
            if key not in _HIDDEN_SETTINGS and value not in (None, {}, "")
        },
        "metrics": metric_lines(metrics),
        "errors": error_rows(metrics.get("errors", [])),
        "curves": draw_curves(history, record.settings) if history else None,
        "neighbors": read_sample("neighbors.json"),
        "attention": read_sample(ATTENTION),
        "maps": {
            "desktop": arrange_labels(points, WIDTH),
            "phone": arrange_labels(points, PHONE_WIDTH),
        },
    }
