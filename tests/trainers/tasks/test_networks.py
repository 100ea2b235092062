import json
import shutil
from typing import NamedTuple

import pytest
import torch
from labelled import task_of, tune, tune_directly, write_set

from helpers import ENCODER, ONE_THREAD, ROOT, TOPICS, VECTORS, build, small_recipe, write_jsonl
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.tasks.heads.ulmfit import slanted_triangle
from textmill.trainers.tasks.kinds import TASK_KINDS
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.files import Remarks

BRIEF = {"steps": 10, "batch": 4, "warmup": 2}
SMALL = {"layers": 2, "width": 16, "hidden": 16, "tokens": "subwords"} | BRIEF
QUICK = {"epochs": 8, "batch": 16, "hidden": 32, "dropout": 0}
TWO_STEPS = {
    "epochs": 2,
    "batch": 64,
    "micro_batch": 64,
    "hidden": 8,
}  # a batch holds the whole set


class Case(NamedTuple):
    dataset: str  # one of those in `labelled`
    start: str
    network: str  # the one that is chosen
    settings: dict = {}  # noqa: RUF012

    def __str__(self):
        suffix = "-control" if self.settings.get("random") else ""
        return f"{self.dataset}-{self.start}-{self.network}{suffix}"


# With their settings, these learn the rule behind their set.
CONVERGING = [
    Case("classify", "encoder", "pooler"),
    Case("classify", "gpt", "pooler"),
    Case("classify", "t5", "pooler"),
    Case("classify", "vectors", "bag"),
    Case("classify", "random", "lstm", {"network": "lstm"}),
    Case("classify", "lstm", "ulmfit", {"epochs": 16}),
    Case("scores", "encoder", "pooler", {"rate": 0.001, "epochs": 20}),
    Case("scores", "vectors", "bag"),
    Case("tag", "encoder", "linear", {"length": 16, "epochs": 20}),
    Case("tag", "vectors", "window"),
    Case("tag", "bilm", "taglm", {"rate": 0.02, "epochs": 16}),
    Case("tag", "bilm", "taglm", {"rate": 0.02, "epochs": 16, "random": True}),
    Case("qa", "encoder", "span", {"length": 24, "stride": 8, "epochs": 12}),
    Case("qa", "vectors", "bidaf"),
    Case("coref", "random", "spans", {"epochs": 3, "batch": 1, "longest": 2}),
    Case("coref", "encoder", "ranking", {"network": "ranking", "epochs": 1, "batch": 1}),
    Case("coref", "lstm", "pairs", {"network": "pairs", "epochs": 2, "batch": 2}),
    Case("coref", "random", "merging", {"network": "merging", "epochs": 1, "batch": 1}),
    Case("coref", "encoder", "questions", {"network": "questions", "epochs": 1, "batch": 1}),
    Case("coref", "random", "hobbs", {"network": "hobbs"}),
    Case("constituency", "encoder", "spans"),
    Case("constituency", "random", "pcfg", {"network": "pcfg"}),
    Case("relation", "encoder", "mentions"),
    Case("typing", "vectors", "mentions"),
    Case("parse", "vectors", "graph", {"decoder": "eisner", "tags": "upos"}),
    Case("parse", "encoder", "graph"),
    Case("parse", "bilm", "transition", {"network": "transition"}),
]
SHORT_OUTPUT = {"length": 16, "beams": 1}
ALL_CASES = [
    *CONVERGING,
    Case("classify", "gpt", "few-shot", {"network": "few-shot", "shots": 1, "template": "{text}"}),
    *(
        Case("seq2seq", "random", "recurrent", SHORT_OUTPUT | {"attention": attention, "beams": 2})
        for attention in ("multiplicative", "dot", "reduced", "additive", "none")
    ),
    Case("seq2seq", "random", "transformer", SHORT_OUTPUT | {"network": "transformer"}),
    Case("seq2seq", "t5", "transformer", SHORT_OUTPUT),
    Case("seq2seq", "gpt", "gpt", SHORT_OUTPUT),
    Case("seq2seq", "t5", "transformer", SHORT_OUTPUT | {"prototypes": True, "rollouts": "dagger"}),
    Case("seq2seq", "gpt", "gpt", SHORT_OUTPUT | {"rollouts": "reinforce"}),
]


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    models = {"vectors": VECTORS, "encoder": ENCODER | {"length": 64}, "ngram": {"method": "ngram"}}
    models |= {name: {"method": name} | SMALL for name in ("lstm", "bilm")}
    models |= {name: {"method": name} | BRIEF for name in ("gpt", "t5")}
    recipe = small_recipe(tmp_path_factory.mktemp("starts")) | {"models": models, "tracking": []}
    return build(recipe | ONE_THREAD).models | {"random": "random"}


def assert_batching_changes_no_prediction(model, case, dev_file):
    """The batch has texts of several lengths, and an empty one where plain text is allowed."""
    examples = read_examples([dev_file], model.settings, Remarks(), labelled=False)[:6]
    needs_annotations = "tags" in case.settings or (
        case.dataset == "coref" and case.network != "spans"
    )
    if not needs_annotations:
        keys = examples[0].keys() & {"pair", "question", "mentions"}
        examples.append({key: examples[0][key] for key in keys} | {"text": ""})

    together = json.loads(json.dumps(model.predict(examples)))
    one_by_one = json.dumps([model.predict(example) for example in examples])

    assert together == json.loads(
        one_by_one, parse_float=lambda number: pytest.approx(float(number), abs=1e-4)
    )


def test_the_cases_cover_every_network():
    covered = {(case.dataset, case.network) for case in ALL_CASES if case.dataset != "scores"}
    covered.add(("link", "tagger"))  # which needs a knowledge base, and is in test_linkers.py
    covered.add(("retrieval", "index"))  # which trains nothing, and is in test_retrieval.py

    assert covered == {
        (name, network) for name in TASK_KINDS for network in TASK_KINDS[name].networks
    }


@pytest.mark.parametrize("case", ALL_CASES, ids=str)
def test_a_network_trains_for_two_steps_and_predicts_when_opened(starts, tmp_path, case):
    task = task_of(tmp_path, case.dataset, count=8, **case.settings | TWO_STEPS)
    task["dev"] = write_set(tmp_path, case.dataset, count=3, seed=1)

    model, folder = tune_directly(tmp_path, task, starts[case.start])

    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["task"]["network"] == case.network
    # ULMFiT first takes a step as a language model, and three networks do not train.
    steps = {"ulmfit": 3} | dict.fromkeys(["few-shot", "hobbs", "pcfg"], 0)
    assert metrics["task"]["steps"] == steps.get(case.network, 2)
    assert model.evaluate(task["dev"]) == pytest.approx(metrics["dev"])
    assert_batching_changes_no_prediction(model, case, task["dev"])


@pytest.mark.slow
@pytest.mark.parametrize("case", CONVERGING, ids=str)
def test_a_rule_is_learned_and_the_published_model_stands_alone(starts, tmp_path, case):
    task = task_of(tmp_path, case.dataset, **QUICK | case.settings)

    folder, metrics = tune(tmp_path, task, starts[case.start])

    assert next(iter(metrics["dev"].values())) > 0.85
    model = load(shutil.copytree(folder, tmp_path / "moved"))
    shutil.rmtree(tmp_path / "tuned")
    assert model.evaluate(task["dev"]) == pytest.approx(metrics["dev"])
    assert_batching_changes_no_prediction(model, case, task["dev"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "settings"),
    [
        ("random", {"attention": "multiplicative"}),
        *(
            pytest.param("random", {"attention": attention}, marks=pytest.mark.long)
            for attention in ("dot", "reduced", "additive")
        ),
        ("random", {"network": "transformer", "epochs": 10}),
        pytest.param("t5", {"rate": 0.0005, "epochs": 10}, marks=pytest.mark.long),
        pytest.param("gpt", {"rate": 0.0007}, marks=pytest.mark.long),
    ],
)
def test_strings_are_reversed(starts, tmp_path, start, settings):
    defaults = {"epochs": 30, "batch": 16, "hidden": 96, "dropout": 0, "rate": 0.002}
    task = task_of(tmp_path, "seq2seq", count=400, **defaults | settings)

    folder, metrics = tune(tmp_path, task, starts[start])

    assert metrics["bleu"] > 0.6 > metrics["trivial"]["dev"]["bleu"]
    assert load(folder).evaluate(task["dev"]) == metrics["dev"]
    if start != "gpt":
        attention = json.loads((folder / "attention.json").read_text())
        assert [sum(row) for row in attention["weights"]] == pytest.approx(
            [1] * len(attention["written"])
        )
        assert "<h3>Attention" in (tmp_path / "tuned/report.html").read_text()


@pytest.mark.slow
def test_few_shot_takes_the_label_that_the_model_finds_likeliest(recipe, tmp_path):
    lines = [f"{word} is {topic}" for topic, words in TOPICS.items() for word in words]
    recipe["corpus"] = {"sources": str(write_jsonl(tmp_path / "c.jsonl", lines)), "validation": 0}
    models = {"m": {"method": "gpt", "length": 256} | BRIEF}
    base = build(recipe | {"models": models, "tokenizer": {"size": 270}} | ONE_THREAD).models["m"]
    task = task_of(tmp_path, "classify", network="few-shot", shots=2, template="{text} is", seeds=2)

    model, _ = tune_directly(tmp_path, task, base)
    language_model = load(base)

    shots = model.head.shots()
    assert sorted(shot["label"] for shot in shots) == sorted(TOPICS)
    prompt = language_model.tokens.prompt(
        "".join(f"{s['text']} is {s['label']}\n\n" for s in shots)
    )
    prompt += language_model.tokens.ids("cargo is")
    log_probabilities = {}
    for label in TOPICS:
        ids = language_model.tokens.ids(f" {label}")
        log_probabilities[label] = language_model.logits(prompt + ids[:-1])[-len(ids) :][
            range(len(ids)), ids
        ].sum()
    probabilities = dict(
        zip(
            log_probabilities,
            torch.stack(list(log_probabilities.values())).softmax(0).tolist(),
            strict=True,
        )
    )
    best = max(probabilities, key=probabilities.get)
    assert model.predict("cargo") == {
        "label": best,
        "probability": pytest.approx(probabilities[best], 1e-3),
    }


def test_ulmfit_unfreezes_a_layer_in_each_epoch_on_a_slanted_triangle(starts, tmp_path):
    task = task_of(tmp_path, "classify", epochs=0)
    head = tune_directly(tmp_path, task, starts["lstm"])[0].head
    items = head.items([{"text": "bread", "label": "kitchen"}], training=True)
    assert head.plan_steps(100, 10) == 150

    def unfrozen_rate_scales(step):
        head.step = step
        head.loss(items)
        return {head.rate_scale(n) for n, w in head.named_parameters() if w.requires_grad}

    assert [len(unfrozen_rate_scales(step)) for step in (50, 51, 60, 61, 71, 81)] == [
        4,
        1,
        1,
        2,
        3,
        4,
    ]
    assert sorted(unfrozen_rate_scales(81)) == pytest.approx([2.6**-n for n in (3, 2, 1, 0)])
    assert [slanted_triangle(n, 100) for n in (0, 10, 55)] == pytest.approx([1 / 32, 1, 16.5 / 32])


def test_a_file_of_vectors_is_a_start(starts, tmp_path):
    file = shutil.copyfile(starts["vectors"] / "vectors.txt", tmp_path / "mine.vec")
    task = task_of(tmp_path, "classify", **QUICK)

    assert tune(tmp_path, task, file)[1]["accuracy"] == 1


@pytest.mark.slow
def test_a_fine_tuned_model_is_a_start(starts, tmp_path):
    first, metrics = tune(tmp_path, task_of(tmp_path, "classify", **QUICK), starts["encoder"])
    other = tmp_path / "other"
    other.mkdir()

    again = tune(other, task_of(tmp_path, "classify", epochs=0), first)[1]

    assert again["accuracy"] == metrics["accuracy"] > 0.85
    with pytest.raises(TextmillError, match=r"labels are harbour, kitchen.*it lacks sea"):
        tune(other, task_of(tmp_path, "classify", epochs=0, relabel={"harbour": "sea"}), first)
    assert "spans" in load(tune(other, task_of(tmp_path, "tag", epochs=1), first)[0]).predict("Bo")


@pytest.mark.parametrize(
    ("name", "start", "settings", "message"),
    [
        ("tag", "ngram", {}, "is a ngram model, which no task"),
        ("tag", "encoder", {"network": "window"}, "Set network to linear"),
        ("seq2seq", "encoder", {}, "seq2seq starts from random weights or T5 or GPT"),
        ("classify", "vectors", {"rate": 1e30}, "Lower the task's rate"),
        ("classify", "vectors", {"regression": True}, "is no number"),
        ("classify", "vectors", {"relabel": {"harbour": "kitchen"}}, "Every training example"),
    ],
)
def test_what_cannot_work_is_refused(starts, tmp_path, name, start, settings, message):
    with pytest.raises(TextmillError, match=message):
        tune(tmp_path, task_of(tmp_path, name, **settings), starts[start])


def test_the_manual_names_every_network():
    page = (ROOT / "docs/how-to/tasks.md").read_text()
    names = {name for kind in TASK_KINDS.values() for name in kind.networks} - {"mentions"}

    assert [name for name in {*names, *TASK_KINDS} if f"`{name}`" not in page] == []
