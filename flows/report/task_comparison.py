"""Fine-tuned models side by side, for `textmill compare` and the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, children, locate, on_disk
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import MODEL, Workspace
from ...trainers.declarations import TASK
from ...trainers.methods import stored_method
from ...trainers.tasks.significance import Estimate, Scored
from .formatting import duration
from .task_formatting import SCORES, gain_line, spread_of

BAR = 25  # characters


class Table:
    """Models that were scored on the same examples. The others are compared with the first."""

    def __init__(self, scored: dict[str, Scored]):
        self.scored, self.first = scored, next(iter(scored.values()))
        self.estimates = {name: own.estimate() for name, own in scored.items()}
        self.gains = {name: own.gain_over(self.first) for name, own in [*scored.items()][1:]}
        self.score, about = SCORES[self.first.name], self.first.metrics["task"]
        self.trivial = self.first.metrics["trivial"][self.first.split][self.first.name]
        count = f"{about['examples'][self.first.split]:,} {self.first.split} examples"
        self.title = f"{about['kind']}: {self.score} on {count}"

    @property
    def headers(self) -> list[str]:
        costs = "seeds", "weights", "fine-tuning", "examples/s"
        return ["model", self.score, "95% interval", "beside the first", *costs]

    def rows(self) -> Iterator[list[str]]:
        for name, own in self.scored.items():
            _, _, low, high = self.estimates[name]
            gain = self.gains.get(name)
            runs = own.metrics["seeds"]
            yield [
                name,
                spread_of(own.by_seed.tolist()),
                f"{100 * low:.1f} to {100 * high:.1f}",
                gain_line(gain.value, gain.low, gain.high) if gain else "",
                str(len(runs)),
                f"{own.metrics['task']['parameters'] / 1e6:,.1f}M",
                duration(mean(run["seconds"] for run in runs)),
                f"{mean(run['per_second'] for run in runs):,.0f}",
            ]

    def bars(self) -> Iterator[tuple[str, str]]:
        """Each interval as a line of text, and then their axis."""
        low = min(e.low for e in self.estimates.values())
        high = max(e.high for e in self.estimates.values())

        def bar(estimate: Estimate) -> str:
            places = (estimate.low, estimate.value, estimate.high)
            start, middle, end = (round(2 * BAR * (x - low) / (high - low or 1)) for x in places)
            return " " * start + "─" * (middle - start) + "●" + "─" * (end - middle)

        yield from ((name, bar(estimate)) for name, estimate in self.estimates.items())
        yield "", f"{low:<{BAR}.1%}{high:>{BAR + 1}.1%}"

    def remarks(self) -> list[str]:
        said = [f"The trivial baseline has {self.trivial:.1%}."]
        if noisy := [name for name, gain in self.gains.items() if gain.is_noise]:
            first = next(iter(self.scored))
            said.append(f"The difference from {first} may be noise for {', '.join(noisy)}.")
        if any(len(own.by_seed) == 1 for own in self.scored.values()):
            said.append("With one seed, an interval leaves out how much seeds differ. Set seeds=3.")
        return said

    def fields(self) -> dict[str, Any]:
        models = {
            name: self.estimates[name]._asdict()
            | {"seeds": own.metrics["seeds"], "parameters": own.metrics["task"]["parameters"]}
            | ({"gain": g._asdict() | {"noise": g.is_noise}} if (g := self.gains.get(name)) else {})
            for name, own in self.scored.items()
        }
        about = {"kind": self.first.metrics["task"]["kind"], "split": self.first.split}
        return about | {"score": self.first.name, "trivial": self.trivial, "models": models}


def against_baseline(folder: Path, name: str, baseline: Manifest) -> dict[str, Any]:
    other = Scored.read(lambda file: baseline.parts[0].files[file].local())
    gain = Scored.read(folder.joinpath).gain_over(other)
    own = {"gain": gain.value, "low": gain.low, "high": gain.high}
    return {"name": name, "mean": other.by_seed.mean(), **own}


def tables_of(folders: dict[str, Location], split: str | None = None) -> list[Table]:
    groups = defaultdict[tuple[str, str], dict[str, Scored]](dict)
    for name, folder in folders.items():
        if split and split not in read_json(folder / "metrics.json"):
            raise TextmillError(
                f"{name} has no scores on {split!r}. Choose dev, or test if it has one."
            )
        with ExitStack() as stack:
            own = Scored.read(
                lambda file, at=folder: stack.enter_context(on_disk(at / file)), split
            )
        groups[own.examples][name] = own
    return [*map(Table, groups.values())]


def tuned_in(workspace: Workspace) -> dict[str, Location]:
    """The published ones. A baseline comes before those that are compared with it."""
    records = [(n, r) for n, r in workspace.read_state().stages.items() if r.stage == MODEL]
    records.sort(key=lambda each: "baseline" in each[1].inputs)
    return {
        n: workspace.root / r.path for n, r in records if stored_method(r.settings).kind == TASK
    }


def find_tuned(paths: Sequence[str]) -> dict[str, Location]:
    """A workspace stands for all its fine-tuned models, and a pretrained model for its own."""
    found = [(path, name, folder) for path in paths for name, folder in _tuned_at(path)]
    names = [name for _, name, _ in found]
    return {
        name if names.count(name) == 1 else path if path.endswith(name) else f"{path}: {name}": at
        for path, name, at in found
    }


def _tuned_at(path: str) -> list[tuple[str, Location]]:
    if (workspace := Workspace(path)).read_state().stages:
        found = [*tuned_in(workspace).items()]
    elif read_json((folder := find_model(path)) / "model.json")["kind"] == TASK:
        found = [(locate(path).name, folder)]
    else:
        found = [*_tuned_from(folder)]
    if not found:
        raise TextmillError(
            f"{path} has no scores on a task. Give its recipe `tasks`, or run `textmill finetune` "
            "and compare the models that it makes."
        )
    return found


def _tuned_from(version: Location) -> Iterator[tuple[str, Location]]:
    """For each name, the newest that was fine-tuned from this version."""
    own, root = Manifest.read(version / MANIFEST), version.parent.parent.parent
    for name in sorted(folder.name for folder in children(root / "versions")) if own else ():
        versions = Versions(root, name)
        for each in filter(None, map(versions.read, reversed(versions.numbers()))):
            settings, inputs = each.manifest.settings, each.manifest.inputs
            if own and inputs.get("init") == own.content and settings.get("random") is False:
                yield (
                    name if each.number == versions.current() else f"{name}@{each.number}",
                    each.folder,
                )
                break
