import itertools
import json
import random

import numpy as np
import pytest
from labelled import task_of
from scipy import stats

from helpers import ONE_THREAD, VECTORS, build, small_recipe
from textmill.flows.cli.printing import print_result
from textmill.flows.report.assessment import Standing, assess, assess_models, leading_names
from textmill.flows.report.word_map import arrange_labels
from textmill.schemas.workspace.workspace import StageRecord
from textmill.trainers.gate.gains import PairedLosses, held_out_gain
from textmill.trainers.tasks.metrics import metric_named
from textmill.trainers.tasks.significance import SplitScores


def gain_of(model, reference, sizes):
    losses = PairedLosses(*map(np.array, (model, reference, sizes)), unit="passages")
    return held_out_gain(losses, "start", "loss")


def tuned(score, trivial=0.5, **gains):
    return {
        "task": {"kind": "classify", "split": "test", "examples": {"test": 200}},
        "test": {"accuracy": score},
        "seeds": [{"test": {"accuracy": score}}] * 3,
        "trivial": {"test": {"accuracy": trivial}},
        **gains,
    }


def record(path, **input_paths):
    return StageRecord.model_construct(path=path, input_paths=input_paths, settings={})


def test_units_of_one_size_get_the_paired_t_interval():
    model, reference = np.random.default_rng(0).normal(5, 1, (2, 12))

    interval = gain_of(3 * model, 3 * reference, [3] * 12).interval

    expected = stats.ttest_rel(reference, model).confidence_interval()
    assert interval == pytest.approx(tuple(expected), abs=1e-6)


def test_the_interval_covers_the_true_gain_of_documents_of_uneven_sizes():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(400):
        sizes = rng.integers(10, 500, size=40)
        low, high = gain_of(5 * sizes, rng.normal(5.2, 0.5, 40) * sizes, sizes).interval
        covered += low < 0.2 < high

    assert 0.91 < covered / 400 < 0.98


def test_the_passages_of_a_document_are_one_unit_and_four_units_give_no_interval():
    losses = PairedLosses(np.ones(10), np.arange(10.0), np.ones(10), "passages")

    assert losses.by_document(list("aabbccddee")).reference.tolist() == [1, 5, 9, 13, 17]
    assert losses.by_document(list("aaaaabbbbb")).unit == "passages"
    few = gain_of([1, 1, 1, 1, 0], [2, 3, 2, 3, 0], [1, 1, 1, 1, 0])
    assert "no interval" in assess({"held_out_gain": few._asdict()}).evidence


@pytest.mark.parametrize(
    ("low", "high", "opening"),
    [(0.01, 0.09, "Better than"), (-0.01, 0.11, "No different from"), (-0.1, -0.01, "Worse than")],
)
def test_the_interval_decides(low, high, opening):
    baseline = {"name": "plain", "mean": 0.75, "low": low, "high": high}

    assessment = assess(tuned(0.8, baseline=baseline))

    assert assessment.headline == f"{opening} plain on the test examples."
    assert "80.0% against 75.0%, a gain of +5.0 points" in assessment.evidence


def test_the_gain_over_the_trivial_baseline_has_the_paired_standard_error():
    right = np.random.default_rng(0).random((2, 200)) < [[0.8], [0.5]]
    metric = metric_named("classes")
    labels = [{"label": "a"}, {"label": "b"}] * 100
    rows = [
        metric.tally(labels, [labels[index + ok - 1] for index, ok in enumerate(answers.tolist())])
        for answers in right
    ]
    metrics = tuned(right[0].mean(), trivial=right[1].mean())
    metrics["task"]["measure"] = "classes"

    gain = SplitScores(metrics, "test", rows[0][None]).gain_over_trivial(rows[1])

    differences = right[0].astype(int) - right[1]
    assert gain.value == pytest.approx(differences.mean())
    assert gain.error == pytest.approx(stats.sem(differences), rel=0.1)


def test_models_of_earlier_releases_are_given_no_interval():
    encoder = assess({"whole_words": {"mlm": 7.27, "frequency": 7.13}})

    assert encoder.headline == "Looks worse than token frequencies on held-out text."
    assert "-0.140. There is no interval" in encoder.evidence
    assert "no interval" in assess(tuned(0.8)).evidence
    assert assess({"loss": 1.0}).standing is Standing.UNKNOWN


def test_a_task_overrules_held_out_text_only_for_the_version_that_it_scored():
    metrics = {
        "encoder": {"whole_words": {"mlm": 5.0, "frequency": 7.0}},
        "plain": tuned(0.8),
        "t": tuned(0.7, baseline={"name": "plain", "mean": 0.8, "low": -0.15, "high": -0.05}),
    }
    records = {
        "encoder": record("versions/encoder/1"),
        "t": record("versions/t/1", init="versions/encoder/1"),
    }

    assert assess_models(metrics, records)["encoder"][0].standing is Standing.WORSE
    assert leading_names(metrics, records) == ["encoder"]
    records["encoder"] = record("versions/encoder/2")
    [own] = assess_models(metrics, records)["encoder"]
    assert own.standing is Standing.BETTER and "`tasks`" in own.advice
    assert leading_names(metrics, records) == ["encoder", "t"]


def test_the_terminal_the_report_and_the_card_lead_with_the_same_verdict(built, capsys):
    _, result = built
    print_result(result, only=list(result.models))
    printed, report = capsys.readouterr().out, result.report.read_text()

    assert printed.startswith("\nvectors: Better than chance on held-out text.")
    for name, folder in result.models.items():
        assessment = assess(result.metrics[name])
        assert "95% interval" in assessment.evidence and assessment.evidence in printed
        assert report.index(assessment.evidence) < report.index("<h2")
        assert assessment.evidence in (folder / "README.md").read_text().split("\n\n")[1]
    words, gain = (result.metrics["encoder"][key] for key in ("whole_words", "held_out_gain"))
    expected = pytest.approx([words["mlm"], words["frequency"]], abs=1e-5)
    assert [gain["loss"], gain["reference_loss"]] == expected


def test_on_independent_words_both_language_models_have_the_entropy(tmp_path):
    draw = random.Random(0)
    texts = [" ".join(draw.choices("abcd", [8, 4, 2, 2], k=200)) for _ in range(100)]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    recipe = {
        "workspace": str(tmp_path / "w"),
        "corpus": {"sources": [str(tmp_path / "a.jsonl")], "validation": 0.2},
        "models": {"lm": {"method": "ngram", "order": 2}},
    }

    gain = build(recipe | ONE_THREAD).metrics["lm"]["held_out_gain"]

    entropy = 1.75 / 2  # in bits for a word, which is two bytes with its space
    assert gain["against"] == "unigram"
    assert [gain["loss"], gain["reference_loss"]] == pytest.approx([entropy] * 2, abs=0.03)


@pytest.mark.slow
def test_warm_starts_are_compared_with_their_starts_and_tasks_with_baselines(built, tmp_path):
    _, first = built
    tiny = {"steps": 2, "batch": 4, "length": 24}
    recipe = small_recipe(tmp_path) | ONE_THREAD
    recipe["models"] = {
        "vectors": VECTORS | {"init": str(first.models["vectors"])},
        "encoder": tiny | {"method": "roberta", "init": str(first.models["encoder"])},
        "lm": tiny | {"method": "lstm"},
        "longer": tiny | {"method": "lstm", "init": "lm"},
    }
    recipe["tasks"] = {"t": task_of(tmp_path, "classify", 40, epochs=1, models=["vectors"])}

    result = build(recipe)

    gains = {name: result.metrics[name]["held_out_gain"] for name in recipe["models"]}
    before = {name: metrics["held_out_gain"]["loss"] for name, metrics in first.metrics.items()}
    assert gains["vectors"]["reference_loss"] == before["vectors"]
    assert gains["encoder"]["reference_loss"] == round(
        result.metrics["encoder"]["before"]["mlm"], 6
    )
    assert gains["longer"]["reference_loss"] == gains["lm"]["loss"]
    assert "t-vectors-random on the dev examples of t-vectors." in result.report.read_text()
    control = result.metrics["t-vectors-random"]
    over_trivial = control["accuracy"] - control["trivial"]["dev"]["accuracy"]
    assert control["trivial_gain"]["gain"] == pytest.approx(over_trivial)


def test_no_label_of_a_crowded_map_overlaps_another_or_the_edge():
    draw = random.Random(0)
    points = [
        {"word": draw.choice("w語") * draw.randint(1, 40), "x": draw.choice([0, 480, 960]), "y": 0}
        for _ in range(120)
    ]
    points = [point | {"group": 0, "sampled": False} for point in points]

    labels, width, height = arrange_labels(points, 960)

    assert all(a.x - a.width / 2 >= 0 and a.x + a.width / 2 <= width for a in labels)
    assert all(9 <= a.y <= height - 9 for a in labels)
    for a, b in itertools.combinations(labels, 2):
        assert abs(a.y - b.y) >= 18 or abs(a.x - b.x) >= (a.width + b.width) / 2
