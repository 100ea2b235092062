"""Compares fine-tuned models, for `textmill compare` and the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import mean

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, children, local_copy, locate
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import MODEL, Workspace
from ...trainers.declarations import TASK
from ...trainers.methods import stored_method
from ...trainers.tasks.significance import SplitScores
from .formatting import duration
from .task_formatting import SCORE_LABELS, Metrics, gain_line, is_retrieval, mean_and_deviation

BAR_WIDTH = 50  # characters


class Comparison:
    """Models that were scored on the same examples. The others are compared with the first."""

    def __init__(self, scored: dict[str, SplitScores]):
        self.scored = scored
        self.first_name, *other_names = scored
        self.first = scored[self.first_name]
        self.estimates = {name: model.estimate() for name, model in scored.items()}
        self.gains = {name: scored[name].gain_over(self.first) for name in other_names}

        task = self.first.metrics["task"]
        split = self.first.split
        self.score = SCORE_LABELS[self.first.name]
        self.trivial = self.first.metrics["trivial"][split][self.first.name]
        self.title = f"{task['kind']}: {self.score} on {task['examples'][split]:,} {split} examples"

    @property
    def headers(self) -> list[str]:
        costs = ["seeds", "parameters", "fine-tuning", "examples/s"]
        return ["model", self.score, "95% interval", "gain over the first", *costs]

    def rows(self) -> Iterator[list[str]]:
        for name, model in self.scored.items():
            estimate = self.estimates[name]
            gain = self.gains.get(name)
            runs = model.metrics["seeds"]
            yield [
                name,
                mean_and_deviation(model.by_seed.tolist()),
                f"{100 * estimate.low:.1f} to {100 * estimate.high:.1f}",
                gain_line(gain.value, gain.low, gain.high) if gain else "",
                str(len(runs)),
                f"{model.metrics['task']['parameters'] / 1e6:,.1f}M",
                duration(mean(run["seconds"] for run in runs)),
                f"{mean(run['per_second'] for run in runs):,.0f}",
            ]

    def bars(self) -> Iterator[tuple[str, str]]:
        """Draws each model's interval as a line of text, and then their axis."""
        low = min(estimate.low for estimate in self.estimates.values())
        high = max(estimate.high for estimate in self.estimates.values())

        def column(score: float) -> int:
            return round(BAR_WIDTH * (score - low) / (high - low or 1))

        for name, estimate in self.estimates.items():
            start, middle, end = map(column, (estimate.low, estimate.value, estimate.high))
            yield name, " " * start + "─" * (middle - start) + "●" + "─" * (end - middle)
        half = BAR_WIDTH // 2
        yield "", f"{low:<{half}.1%}{high:>{half + 1}.1%}"

    def remarks(self) -> list[str]:
        searches = is_retrieval(self.first.metrics)
        remarks = [f"{'BM25' if searches else 'The trivial baseline'} scores {self.trivial:.1%}."]
        if noisy := ", ".join(name for name, gain in self.gains.items() if gain.is_noise):
            remarks.append(f"The difference from {self.first_name} may be noise for {noisy}.")
        if not searches and any(len(model.by_seed) == 1 for model in self.scored.values()):
            remarks.append(
                "With one seed, an interval leaves out the variance between seeds. Set seeds=3."
            )
        return remarks

    def as_json(self) -> Metrics:
        models: Metrics = {}
        for name, model in self.scored.items():
            models[name] = self.estimates[name]._asdict() | {
                "seeds": model.metrics["seeds"],
                "parameters": model.metrics["task"]["parameters"],
            }
            if gain := self.gains.get(name):
                models[name]["gain"] = gain._asdict() | {"noise": gain.is_noise}
        return {
            "kind": self.first.metrics["task"]["kind"],
            "split": self.first.split,
            "score": self.first.name,
            "trivial": self.trivial,
            "models": models,
        }


def gain_over_baseline(folder: Path, name: str, baseline: Manifest) -> Metrics:
    """Returns the gain of the model in `folder` over its baseline, which is called `name`."""
    baseline_scores = SplitScores.read(lambda file: baseline.parts[0].files[file].local())
    scores = SplitScores.read(folder.joinpath)

    def gain_in(score: str) -> Metrics:
        before = replace(baseline_scores, score=score)
        gain = replace(scores, score=score).gain_over(before)
        interval = {"low": gain.low, "high": gain.high}
        return {"mean": before.by_seed.mean(), "gain": gain.value, **interval}

    main, *others = scores.metrics[scores.split]
    gains = {"name": name, **gain_in(main)}
    if is_retrieval(scores.metrics):
        gains["others"] = {score: gain_in(score) for score in others}
    return gains


def compare_models(folders: dict[str, Location], split: str | None = None) -> list[Comparison]:
    """Groups the models by the examples that they were scored on."""
    groups: dict[tuple[str, str], dict[str, SplitScores]] = defaultdict(dict)
    for name, folder in folders.items():
        if split and split not in read_json(folder / "metrics.json"):
            raise TextmillError(
                f"{name} has no scores on {split!r}. Choose dev, or test if it has one."
            )
        scored = _read_scores(folder, split)
        groups[scored.examples][name] = scored
    return [Comparison(group) for group in groups.values()]


def _read_scores(folder: Location, split: str | None) -> SplitScores:
    with ExitStack() as stack:
        return SplitScores.read(lambda file: stack.enter_context(local_copy(folder / file)), split)


def fine_tuned_in(workspace: Workspace) -> dict[str, Location]:
    """Finds the published fine-tuned models. A baseline comes before those that it is one for."""
    records = {
        name: record
        for name, record in workspace.read_state().stages.items()
        if record.stage == MODEL and stored_method(record.settings).kind == TASK
    }
    names = sorted(records, key=lambda name: "baseline" in records[name].inputs)
    return {name: workspace.root / records[name].path for name in names}


def find_fine_tuned(paths: Sequence[str]) -> dict[str, Location]:
    """Finds the fine-tuned models that these paths stand for, under names that are distinct.

    A workspace stands for all of its own, and a pretrained model for those fine-tuned from it.
    """
    models = [(path, name, folder) for path in paths for name, folder in _find_tuned_at(path)]
    names = [name for _, name, _ in models]
    folders = {}
    for path, name, folder in models:
        if names.count(name) == 1:
            folders[name] = folder
        elif path.endswith(name):
            folders[path] = folder
        else:
            folders[f"{path}: {name}"] = folder
    return folders


def _find_tuned_at(path: str) -> list[tuple[str, Location]]:
    workspace = Workspace(path)
    if workspace.read_state().stages:
        models = list(fine_tuned_in(workspace).items())
    else:
        folder = find_model(path)
        is_fine_tuned = read_json(folder / "model.json")["kind"] == TASK
        models = [(locate(path).name, folder)] if is_fine_tuned else list(tuned_from(folder))
    if not models:
        raise TextmillError(
            f"{path} has no scores on a task. Give its recipe `tasks`, or run `textmill finetune` "
            "and compare the models that it makes."
        )
    return models


def tuned_from(pretrained: Location) -> Iterator[tuple[str, Location]]:
    """Yields the newest version of each model that was fine-tuned from this version's folder."""
    manifest = Manifest.read(pretrained / MANIFEST)
    if not manifest:
        return
    root = pretrained.parent.parent.parent
    for name in sorted(folder.name for folder in children(root / "versions")):
        versions = Versions(root, name)
        for version in filter(None, map(versions.read, reversed(versions.numbers()))):
            started_from_it = version.manifest.inputs.get("init") == manifest.content
            if started_from_it and version.manifest.settings.get("random") is False:
                is_published = version.number == versions.current()
                yield name if is_published else f"{name}@{version.number}", version.folder
                break
