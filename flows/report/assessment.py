"""The verdict on a model, which the terminal, the report, the model card and Prefect lead with."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from statistics import mean

from ...schemas.workspace.workspace import StageRecord
from .task_formatting import SCORE_LABELS, Metrics, is_retrieval, trivial_baseline_name

# The keys of `metrics.json` that hold a gain with its interval.
HELD_OUT_GAIN = "held_out_gain"
TRIVIAL_GAIN = "trivial_gain"
BASELINE_GAIN = "baseline"

_REFERENCES = {
    "start": "the model it started from",
    "frequencies": "token frequencies",
    "unigram": "a unigram model",
    "chance": "chance",
}
_ADD_A_TASK = (
    "Held-out text does not show whether it helps on a task. To find out, score it against a "
    "baseline on labelled examples, under `tasks`."
)
_TRAIN_MORE = "Train for longer or on more text. If the loss curve is flat or rises, lower `rate`."
_TUNE_MORE = "Try more `epochs`, another `rate` or more labelled examples."


class Standing(StrEnum):
    BETTER = "better"
    SAME = "no different"
    WORSE = "worse"
    UNKNOWN = "not judged"


@dataclass(frozen=True)
class Assessment:
    standing: Standing
    headline: str  # better or worse than what, and on what
    evidence: str  # by how much, with the interval
    advice: str  # what to try next

    @property
    def sentences(self) -> list[str]:
        return [self.headline, self.evidence, f"Next: {self.advice}"]


@dataclass(frozen=True)
class _Margin:
    """A model's score beside a reference's. A positive gain is in the model's favour."""

    measure: str
    score: float
    reference: float
    interval: tuple[float, float] | None  # of the gain
    sample: str = ""  # what the interval is over
    is_loss: bool = False  # otherwise it is a share, and is shown in percent

    @property
    def gain(self) -> float:
        return self.reference - self.score if self.is_loss else self.score - self.reference

    @property
    def standing(self) -> Standing:
        low, high = self.interval or (self.gain, self.gain)
        if low > 0:
            return Standing.BETTER
        return Standing.WORSE if high < 0 else Standing.SAME

    def assessment(self, reference: str, examples: str, advice: str) -> Assessment:
        standing = self.standing
        comparison = f"{standing} {'from' if standing is Standing.SAME else 'than'}"
        opening = comparison.capitalize() if self.interval else f"Looks {comparison}"
        return Assessment(standing, f"{opening} {reference} on {examples}.", self._line(), advice)

    def _line(self) -> str:
        if self.is_loss:
            scores = (
                f"{self._loss(self.score)} against {self._loss(self.reference)} (lower is better)"
            )
        else:
            scores = f"{self.score:.1%} against {self.reference:.1%}"
        points = "" if self.is_loss else " points"
        is_name = self.measure[1:2].isupper()  # such as nDCG
        measure = self.measure if is_name else self.measure[0].upper() + self.measure[1:]
        line = f"{measure} {scores}, a gain of {self._difference(self.gain)}{points}"
        if not self.interval:
            return f"{line}. There is no interval, so this may be noise."
        low, high = map(self._difference, self.interval)
        return f"{line} (95% interval {low} to {high}, over {self.sample})."

    def _difference(self, gain: float) -> str:
        return self._loss(gain, sign="+") if self.is_loss else f"{100 * gain:+.1f}"

    def _loss(self, value: float, sign: str = "") -> str:
        """A small gain gets more decimals, so that it does not read as zero."""
        decimals = 3 if abs(self.gain) >= 0.005 else 5
        return f"{value:{sign}.{decimals}f}"


def assess_models(
    metrics: Mapping[str, Metrics], records: Mapping[str, StageRecord]
) -> dict[str, list[Assessment]]:
    """A model has a verdict from each task that scored it against a baseline, or else its own."""
    by_tasks: dict[str, list[Assessment]] = {}
    for name, record in records.items():
        found = assess_start(name, metrics.get(name, {}), record)
        if not found:
            continue
        start, assessment = found
        # The task may have been run on an earlier version only.
        if start in records and records[start].path == record.input_paths["init"]:
            by_tasks.setdefault(start, []).append(assessment)
    return {name: by_tasks.get(name) or [assess(own)] for name, own in metrics.items()}


def leading_names(metrics: Mapping[str, Metrics], records: Mapping[str, StageRecord]) -> list[str]:
    """Leaves out baselines, and the fine-tunings whose verdict is that of the model they test."""
    baselines = {own[BASELINE_GAIN]["name"] for own in metrics.values() if BASELINE_GAIN in own}

    def speaks_for_start(name: str) -> bool:
        if name not in records or BASELINE_GAIN not in metrics[name]:
            return False
        start_path = records[name].input_paths.get("init")
        return any(records[other].path == start_path for other in metrics if other in records)

    return [name for name in metrics if name not in baselines and not speaks_for_start(name)]


def assess_start(name: str, metrics: Metrics, record: StageRecord) -> tuple[str, Assessment] | None:
    """Names the workspace's model that this one was fine-tuned from, with the task's verdict."""
    path = record.input_paths.get("init", "")
    is_control = record.settings.get("random")
    if BASELINE_GAIN not in metrics or is_control or not path.startswith("versions/"):
        return None
    return path.split("/")[1], _against_baseline(metrics, subject=f" of {name}")


def assess(metrics: Metrics) -> Assessment:
    """Judges one version by its own `metrics.json`."""
    if "task" in metrics:
        return _against_baseline(metrics) if BASELINE_GAIN in metrics else _against_trivial(metrics)
    if found := _held_out_margin(metrics):
        against, margin = found
        advice = _held_out_advice(against, margin, metrics)
        is_judged = metrics.get(HELD_OUT_GAIN, {}).get("unit") == "dev queries"
        examples = "the tasks' dev queries" if is_judged else "held-out text"
        return margin.assessment(_REFERENCES[against], examples, advice)
    if synonyms := metrics.get("synonyms"):
        margin = _Margin("accuracy", synonyms["encoder"], synonyms["characters"], interval=None)
        advice = "To measure its links, score it on labelled mentions with a `link` task."
        return margin.assessment("matching by characters", "held-out synonyms", advice)
    return Assessment(
        Standing.UNKNOWN,
        headline="Not judged.",
        evidence="No comparison with a baseline is stored for this version.",
        advice="Score it under `tasks`. A model of text is also judged when it is next trained, "
        "if `corpus.validation` holds out enough.",
    )


def _held_out_margin(metrics: Metrics) -> tuple[str, _Margin] | None:
    if gain := metrics.get(HELD_OUT_GAIN):
        return gain["against"], _Margin(
            measure=gain["measure"],
            score=gain["loss"],
            reference=gain["reference_loss"],
            interval=gain["interval"],
            sample=f"{gain['units']:,} {gain['unit']}",
            is_loss=True,
        )
    # An encoder of an earlier release has only its mean losses.
    words = metrics.get("whole_words", {})
    if "frequency" not in words:
        return None
    start = None if "refresh" in metrics else metrics.get("before")
    reference = start["mlm"] if start else words["frequency"]
    margin = _Margin("masked-LM loss", words["mlm"], reference, interval=None, is_loss=True)
    return "start" if start else "frequencies", margin


def _held_out_advice(against: str, margin: _Margin, metrics: Metrics) -> str:
    if margin.measure.startswith("search error"):
        if margin.standing is Standing.WORSE:  # Only a static embedder is published so.
            return "Use it only where speed matters more."
        return "To measure its gain, score it on judged test queries with a `retrieval` task."
    words = metrics.get("whole_words", {})
    if against == "start" and words and words["mlm"] >= words["frequency"]:
        return f"It does not yet beat token frequencies ({words['frequency']:.3f}). {_TRAIN_MORE}"
    if margin.standing is Standing.BETTER:
        return _ADD_A_TASK
    if against != "start":
        return _TRAIN_MORE
    if margin.standing is Standing.WORSE:
        return f"Lower `rate`, or keep the model it started from. {_ADD_A_TASK}"
    return f"Train for longer or on more text. {_ADD_A_TASK}"


def _against_baseline(metrics: Metrics, subject: str = "") -> Assessment:
    baseline = metrics[BASELINE_GAIN]
    margin = _task_margin(metrics, baseline["mean"], baseline)
    if is_retrieval(metrics):
        is_better = margin.standing is Standing.BETTER
        choice = "Use it in place of the baseline." if is_better else "Keep the baseline."
        advice = f"{choice} {_search_advice(metrics)}"
    elif _trivial_margin(metrics).standing is not Standing.BETTER:
        advice = f"It does not beat {_trivial_name(metrics)} on this task. {_TUNE_MORE}"
    elif margin.standing is Standing.BETTER:
        advice = _confirmation(metrics) or "Use it in place of the baseline."
    elif margin.standing is Standing.WORSE:
        advice = "Keep the baseline. Try pretraining at a lower `rate`, or on text like the task's."
    else:
        advice = (
            "Keep the baseline for now. More `seeds` and more examples to score on narrow the "
            "interval, and longer pretraining on text like the task's may widen the gain."
        )
    return margin.assessment(baseline["name"], _task_examples(metrics) + subject, advice)


def _against_trivial(metrics: Metrics) -> Assessment:
    margin = _trivial_margin(metrics)
    advice = _TUNE_MORE
    if is_retrieval(metrics):
        advice = _search_advice(metrics)
    elif margin.standing is Standing.BETTER:
        advice = _confirmation(metrics) or "Compare it with another model, as `baseline`."
    return margin.assessment(_trivial_name(metrics), _task_examples(metrics), advice)


def _search_advice(metrics: Metrics) -> str:
    split = metrics["task"]["split"]
    alone, combined = metrics[split]["ndcg_10"], metrics[split]["ndcg_10_combined"]
    bm25 = metrics["trivial"][split]["ndcg_10"]
    if bm25 > max(alone, combined):
        return f"BM25 alone scores best here, with {bm25:.1%}."
    if combined > alone:
        return f"Combine it with BM25, which gives {combined:.1%}. BM25 alone has {bm25:.1%}."
    return f"Combining it with BM25 adds nothing. BM25 alone has {bm25:.1%}."


def _confirmation(metrics: Metrics) -> str:
    """What a gain still lacks before it can be relied on."""
    if metrics["task"]["split"] == "dev":
        return "Confirm it on examples that took no part in any choice, as the task's `test`."
    if len(metrics["seeds"]) == 1:
        return "Set `seeds: 3`, since this interval leaves out the variance between seeds."
    return ""


def _trivial_margin(metrics: Metrics) -> _Margin:
    split = metrics["task"]["split"]
    trivial = metrics["trivial"][split][next(iter(metrics[split]))]
    return _task_margin(metrics, trivial, metrics.get(TRIVIAL_GAIN))


def _task_margin(metrics: Metrics, reference: float, gain: Metrics | None) -> _Margin:
    split = metrics["task"]["split"]
    main = next(iter(metrics[split]))
    seeds = metrics["seeds"]
    # A bootstrap whose samples all agree says nothing about other examples.
    has_interval = gain and gain["low"] < gain["high"]
    seed_count = "1 seed" if len(seeds) == 1 else f"{len(seeds)} seeds"
    count = metrics["task"]["examples"][split]
    sample = "queries" if is_retrieval(metrics) else f"examples and {seed_count}"
    return _Margin(
        measure=SCORE_LABELS[main],
        score=mean(run[split][main] for run in seeds),
        reference=reference,
        interval=(gain["low"], gain["high"]) if gain and has_interval else None,
        sample=f"{count:,} {sample}",
    )


def _task_examples(metrics: Metrics) -> str:
    return f"the {metrics['task']['split']} examples"


def _trivial_name(metrics: Metrics) -> str:
    return f"the {trivial_baseline_name(metrics)}"
