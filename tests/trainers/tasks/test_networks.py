import json
import shutil
from pathlib import Path

import pytest
import torch
from labelled import task_of, tune

from helpers import ENCODER, ONE_THREAD, TOPICS, VECTORS, build, small_recipe, write_jsonl
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.tasks.heads.ulmfit import slanted_triangle
from textmill.trainers.tasks.kinds import TASK_KINDS
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.files import Remarks

BRIEF = {"steps": 10, "batch": 4, "warmup": 2}
SMALL = {"layers": 2, "width": 16, "hidden": 16, "tokens": "subwords"} | BRIEF
QUICK = {"epochs": 8, "batch": 16, "hidden": 32, "dropout": 0}
# The set, the start, and the settings.
CASES = [
    ("classify", "encoder", {}),
    ("classify", "gpt", {}),
    ("classify", "t5", {}),
    ("classify", "vectors", {}),
    ("classify", "random", {"network": "lstm"}),
    ("classify", "lstm", {"epochs": 16}),
    ("scores", "encoder", {"rate": 0.001, "epochs": 20}),
    ("scores", "vectors", {}),
    ("tag", "encoder", {"length": 16, "epochs": 20}),
    ("tag", "vectors", {}),
    ("tag", "bilm", {"rate": 0.02, "epochs": 16}),
    ("tag", "bilm", {"rate": 0.02, "epochs": 16, "random": True}),
    ("qa", "encoder", {"length": 24, "stride": 8, "epochs": 12}),
    ("qa", "vectors", {}),
    ("coref", "random", {"epochs": 3, "batch": 1, "longest": 2}),
    ("coref", "encoder", {"network": "ranking", "epochs": 1, "batch": 1}),
    ("coref", "lstm", {"network": "pairs", "epochs": 2, "batch": 2}),
    ("relation", "encoder", {}),
    ("typing", "vectors", {}),
    ("parse", "vectors", {"decoder": "eisner", "tags": "upos"}),
    ("parse", "encoder", {}),
    ("parse", "bilm", {"network": "transition"}),
]


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    models = {"vectors": VECTORS, "encoder": ENCODER | {"length": 64}, "ngram": {"method": "ngram"}}
    models |= {name: {"method": name} | SMALL for name in ("lstm", "bilm")}
    models |= {name: {"method": name} | BRIEF for name in ("gpt", "t5")}
    recipe = small_recipe(tmp_path_factory.mktemp("starts")) | {"models": models, "tracking": []}
    return build(recipe | ONE_THREAD).models | {"random": "random"}


@pytest.mark.parametrize(("name", "start", "settings"), CASES)
def test_a_rule_is_learned_and_the_published_model_stands_alone(
    starts, tmp_path, name, start, settings
):
    task = task_of(tmp_path, name, **QUICK | settings)

    folder, metrics = tune(tmp_path, task, starts[start])

    assert next(iter(metrics["dev"].values())) > 0.85
    model = load(shutil.copytree(folder, tmp_path / "moved"))
    shutil.rmtree(tmp_path / "tuned")
    assert model.evaluate(task["dev"]) == pytest.approx(metrics["dev"])

    # Padding changes no prediction, and an empty text is no fault.
    examples = read_examples([task["dev"]], model.settings, Remarks(), labelled=False)[:6]
    if not ({"tags", "network"} & {*settings} and name in ("parse", "coref")):
        examples.append(
            {k: v for k, v in examples[0].items() if k in ("pair", "question", "mentions")}
        )
        examples[-1]["text"] = ""

    def rounded(found):
        return json.loads(
            json.dumps(found), parse_float=lambda x: pytest.approx(float(x), abs=1e-4)
        )

    assert json.loads(json.dumps(model.predict(examples))) == rounded(
        [*map(model.predict, examples)]
    )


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
    own = {"epochs": 30, "batch": 16, "hidden": 96, "dropout": 0, "rate": 0.002} | settings
    task = task_of(tmp_path, "seq2seq", 400, **own)

    folder, metrics = tune(tmp_path, task, starts[start])

    assert metrics["bleu"] > 0.6 > metrics["trivial"]["dev"]["bleu"]
    assert load(folder).evaluate(task["dev"]) == metrics["dev"]
    if start != "gpt":
        shown = json.loads((folder / "attention.json").read_text())
        assert [sum(row) for row in shown["weights"]] == pytest.approx([1] * len(shown["written"]))
        assert "<h3>Attention" in (tmp_path / "tuned/report.html").read_text()


def test_few_shot_takes_the_label_that_the_model_finds_likeliest(recipe, tmp_path):
    lines = [f"{word} is {topic}" for topic, words in TOPICS.items() for word in words]
    recipe["corpus"] = {"sources": str(write_jsonl(tmp_path / "c.jsonl", lines)), "validation": 0}
    models = {"m": {"method": "gpt", "length": 256} | BRIEF}
    base = build(recipe | {"models": models, "tokenizer": {"size": 270}} | ONE_THREAD).models["m"]
    task = task_of(tmp_path, "classify", network="few-shot", shots=2, template="{text} is", seeds=2)

    model, writer = load(tune(tmp_path, task, base)[0]), load(base)

    shots = model.head.shots()
    assert sorted(shot["label"] for shot in shots) == sorted(TOPICS)
    prompt = writer.tokens.prompt("".join(f"{s['text']} is {s['label']}\n\n" for s in shots))
    prompt += writer.tokens.ids("cargo is")
    sums = {}
    for label in TOPICS:
        ids = writer.tokens.ids(f" {label}")
        sums[label] = writer.logits(prompt + ids[:-1])[-len(ids) :][range(len(ids)), ids].sum()
    chances = dict(zip(sums, torch.stack([*sums.values()]).softmax(0).tolist(), strict=True))
    best = max(chances, key=chances.get)
    assert model.predict("cargo") == {
        "label": best,
        "probability": pytest.approx(chances[best], 1e-3),
    }


def test_ulmfit_thaws_a_layer_with_each_pass_on_a_slanted_triangle(starts, tmp_path):
    task = task_of(tmp_path, "classify", epochs=0)
    head = load(tune(tmp_path, task, starts["lstm"])[0]).head
    items = head.items([{"text": "bread", "label": "kitchen"}], True)
    assert head.plan_steps(100, 10) == 150

    def thawed(step):
        head.step = step
        head.loss(items)
        return {head.rate_scale(n) for n, w in head.named_parameters() if w.requires_grad}

    assert [len(thawed(step)) for step in (50, 51, 60, 61, 71, 81)] == [4, 1, 1, 2, 3, 4]
    assert sorted(thawed(81)) == pytest.approx([2.6**-n for n in (3, 2, 1, 0)])
    assert [slanted_triangle(n, 100) for n in (0, 10, 55)] == pytest.approx([1 / 32, 1, 16.5 / 32])


def test_a_file_of_vectors_is_a_start(starts, tmp_path):
    file = shutil.copyfile(starts["vectors"] / "vectors.txt", tmp_path / "mine.vec")
    task = task_of(tmp_path, "classify", **QUICK)

    assert tune(tmp_path, task, file)[1]["accuracy"] == 1


def test_a_fine_tuned_model_is_a_start(starts, tmp_path):
    first, metrics = tune(tmp_path, task_of(tmp_path, "classify", **QUICK), starts["encoder"])
    (other := tmp_path / "other").mkdir()

    again = tune(other, task_of(tmp_path, "classify", epochs=0), first)[1]

    assert again["accuracy"] == metrics["accuracy"] > 0.85
    with pytest.raises(TextmillError, match=r"labels are harbour, kitchen.*it lacks sea"):
        tune(other, task_of(tmp_path, "classify", epochs=0, relabel={"harbour": "sea"}), first)
    assert "spans" in load(tune(other, task_of(tmp_path, "tag", epochs=1), first)[0]).predict("Bo")


@pytest.mark.parametrize(
    ("name", "start", "settings", "fault"),
    [
        ("tag", "ngram", {}, "is a ngram model, which no task"),
        ("tag", "encoder", {"network": "window"}, "Set network to linear"),
        ("seq2seq", "encoder", {}, "seq2seq starts from random weights or T5 or GPT"),
        ("classify", "vectors", {"rate": 1e30}, "Lower the task's rate"),
        ("classify", "vectors", {"regression": True}, "is no number"),
        ("classify", "vectors", {"relabel": {"harbour": "kitchen"}}, "Every training example"),
    ],
)
def test_what_cannot_work_is_refused(starts, tmp_path, name, start, settings, fault):
    with pytest.raises(TextmillError, match=fault):
        tune(tmp_path, task_of(tmp_path, name, **settings), starts[start])


def test_the_manual_names_every_network():
    page = (Path(__file__).parents[3] / "docs/tasks.md").read_text()
    names = {name for kind in TASK_KINDS.values() for name in kind.networks} - {"mentions"}

    assert [name for name in {*names, *TASK_KINDS} if f"`{name}`" not in page] == []
