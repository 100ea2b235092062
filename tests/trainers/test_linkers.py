"""Linkers that are trained, how any linker is scored, and that it is the same wherever it runs."""

import json
import random
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers import ONE_THREAD, build, manifest, rows, write_jsonl
from textmill.flows import refresh
from textmill.flows.cli.main import app
from textmill.flows.commands.linking import open_linker
from textmill.schemas import Knowledge, Part, TextmillError
from textmill.trainers import load
from textmill.trainers.knowledge.linker.opening import open_shared_linker
from textmill.transforms import LinkMentions, Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.engine.store import SharedArguments
from textmill.transforms.knowledge.linking import NetworkOpeners
from textmill.transforms.text.linking.scoring import link_rows, link_scores

# The two words of a pair share no letters, so only the table's synonyms can teach that they agree.
SAME = {"pump": "drive", "valve": "tupik", "sensor": "gad"}
FRAMES = ["We replaced the {} today.", "Please order one {} soon.", "The {} is broken again."]


def makers(count):
    draw = random.Random(0)
    return sorted(
        {
            "".join(draw.choices(["zor", "blan", "kiv", "mux", "dra", "fel"], k=3))
            for _ in range(count)
        }
    )


MAKERS = makers(90)
UNSEEN = MAKERS[:12]  # whose entities have no synonym


def labelled(count, seed):
    """The text calls a sensor a `feeler`, which only the labels explain."""
    draw = random.Random(seed)
    for _ in range(count):
        maker, part = draw.choice(MAKERS), draw.choice(list(SAME))
        name = f"{maker} {part.replace('sensor', 'feeler')}"
        frame = draw.choice(FRAMES)
        start = frame.index("{")
        spans = [{"start": start, "end": start + len(name), "id": f"{maker}:{part}"}]
        yield {"text": frame.format(name), "spans": spans}


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def recipe_of(folder):
    entities = [
        {
            "id": f"{maker}:{part}",
            "name": f"{maker} {part}",
            "aliases": [] if maker in UNSEEN else [f"{maker} {other}"],
        }
        for maker in MAKERS
        for part, other in SAME.items()
    ]
    (folder / "texts").mkdir()
    write_jsonl(folder / "texts/1.jsonl", [each["text"] for each in labelled(500, seed=0)])
    task = {
        "kind": "link",
        "train": write_records(folder / "train.jsonl", labelled(200, seed=1)),
        "dev": write_records(folder / "dev.jsonl", labelled(60, seed=2)),
        "epochs": 10,
        "hidden": 32,
    }
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(folder / "texts")], "validation": 0.1},
        "knowledge": {
            "entities": write_records(folder / "entities.jsonl", entities),
            "linker": "parts",
        },
        "models": {"names": {"method": "linker", "detector": True}},
        "tasks": {"parts": task},
        **ONE_THREAD,
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    recipe = recipe_of(tmp_path_factory.mktemp("linkers"))
    return recipe, build(recipe)


def textmill(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    return result.stdout


def test_scores_count_exact_spans_with_any_labelled_id():
    reference = {"links": [[0, 3, ["a", "b"]], [5, 8, ["c"]], [9, 12, ["d"]], [14, 16, []]]}
    prediction = {"links": [[0, 3, "b"], [5, 7, "c"], [9, 12, "x"], [14, 16, "y"]]}
    prediction["given"] = ["a", "c", None, "y"]

    scores = link_scores(np.array(link_rows([reference], [prediction])))

    expected = {"f1": 2 / 7, "precision": 1 / 4, "recall": 1 / 3, "span_accuracy": 2 / 3}
    assert scores == pytest.approx(expected)


def test_the_name_encoder_learns_from_synonyms_what_characters_cannot_show(trained):
    _, result = trained
    model = load(result.models["names"])
    names = {
        f"{maker} {other}": f"{maker}:{part}" for maker in UNSEEN for part, other in SAME.items()
    }

    firsts = [next(iter(model.link(name, [(0, len(name))])[0].candidates)) for name in names]

    assert np.mean([first == id for first, id in zip(firsts, names.values(), strict=True)]) > 0.8
    metrics = json.loads((result.models["names"] / "metrics.json").read_text())
    assert metrics["sure_links"] > 200


def test_a_longer_name_is_not_taken_for_the_name_within_it(trained):
    _, result = trained

    [link] = load(result.models["names"]).link(f"We got a spare-{MAKERS[20]} pump.")

    assert (link.text, link.kind) == (f"spare-{MAKERS[20]} pump", "unsure")


def test_labels_teach_mentions_that_no_alias_matches(trained):
    _, result = trained
    metrics = json.loads((result.models["parts"] / "metrics.json").read_text())

    assert metrics["trivial"]["dev"]["recall"] < 0.8
    assert metrics["dev"]["f1"] > 0.9


def test_with_too_few_labels_a_link_task_is_as_good_as_the_default_linker(trained, tmp_path):
    recipe, _ = trained
    task = recipe["tasks"]["parts"] | {"epochs": None}
    task["train"] = write_records(tmp_path / "few.jsonl", labelled(4, seed=1))
    untrained = recipe | {
        "workspace": f"{recipe['workspace']}-2",
        "models": {},
        "tasks": {"parts": task},
    }
    metrics = json.loads(
        (build(untrained, stage="parts").models["parts"] / "metrics.json").read_text()
    )

    assert metrics["dev"]["f1"] >= metrics["trivial"]["dev"]["f1"] > 0.5
    assert any("Only the ranking was trained" in note for note in metrics["notes"])


def test_the_stage_the_workspace_and_a_copied_model_give_the_same_links(trained, tmp_path):
    recipe, result = trained
    texts = {row["id"]: row["text"] for row in rows(recipe, "documents")}
    stored = [(row["document"], row["text"], row["entity"]) for row in rows(recipe, "mentions")]
    copy = shutil.copytree(result.models["parts"].resolve(), tmp_path / "copy")

    assert any("feeler" in text and entity for _, text, entity in stored)
    for linker in (open_linker(recipe["workspace"]), load(copy).linker, open_linker(str(copy))):
        found = zip(texts, linker.link_all(list(texts.values())), strict=True)
        assert [(id, link.text, link.entity) for id, links in found for link in links] == stored


def test_evaluate_scores_any_linker_as_the_task_did_and_lists_errors(trained):
    recipe, result = trained
    metrics = json.loads((result.models["parts"] / "metrics.json").read_text())
    dev = recipe["tasks"]["parts"]["dev"]

    for path in (recipe["workspace"], result.models["parts"]):
        scores = json.loads(textmill("evaluate", path, dev, "--json"))
        assert {name: scores[name] for name in metrics["dev"]} == pytest.approx(metrics["dev"])
    printed = textmill("evaluate", result.models["names"], dev)
    assert "accuracy on given spans" in printed
    assert "feeler" in printed


def test_link_and_predict_print_the_entities(trained):
    _, result = trained
    name = f"{MAKERS[20]} pump"
    model = result.models["parts"]

    [link] = map(
        json.loads, textmill("link", model, f"A [[{name}e]].", "--spans", "--json").splitlines()
    )
    assert (link["char_start"], link["text"]) == (2, f"{name}e")
    assert next(iter(link["candidates"])) == f"{MAKERS[20]}:pump"
    assert f"{MAKERS[20]}:pump" in textmill("predict", model, FRAMES[0].format(name))


def test_labels_with_another_tables_ids_are_refused(trained, tmp_path):
    recipe, _ = trained
    record = {"text": "A pump.", "spans": [{"start": 2, "end": 6, "id": "P-1"}]}

    with pytest.raises(TextmillError, match="have an id that no entity has, such as 'P-1'"):
        textmill("evaluate", recipe["workspace"], write_records(tmp_path / "other.jsonl", [record]))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("knowledge.linker=part", "knowledge.linker: 'part' is no `linker` model"),
        ("models.names={method: linker, init: a/model}", "init is for the detector"),
    ],
)
def test_a_mistaken_recipe_is_refused(trained, override, message):
    with pytest.raises(TextmillError, match=message):
        build(trained[0], override)


@pytest.mark.slow
def test_a_refresh_links_only_new_text_until_the_table_changes(tmp_path):
    recipe = recipe_of(tmp_path)
    recipe["models"]["names"]["detector"] = False
    recipe["models"]["encoder"] = {"method": "wklm", "steps": 2, "batch": 4, "length": 24}
    recipe["tasks"]["parts"]["init"] = "random"
    recipe["tokenizer"] = {"size": 300}
    refresh(recipe, local=True)
    [before] = manifest(recipe, "mentions").parts_with("linked")

    sentence = FRAMES[0].format(f"{MAKERS[20]} feeler")
    write_jsonl(tmp_path / "texts/2.jsonl", [f"{sentence} That was case {n}." for n in range(30)])
    result = refresh(recipe, local=True)

    old, new = manifest(recipe, "mentions").parts_with("linked")
    assert old.files["linked"].path == before.files["linked"].path
    assert new.counters["by_aliases"] >= 30
    assert [result.models[name].resolve().name for name in ("names", "parts")] == ["1", "1"]
    assert load(result.models["encoder"]).linker.link(sentence) == load(
        result.models["parts"]
    ).link(sentence)

    with (tmp_path / "entities.jsonl").open("a") as file:
        print(json.dumps({"id": "new", "name": "quuxly pump"}), file=file)
    result = refresh(recipe, local=True)

    for name in ("names", "parts"):
        assert load(result.models[name]).link("quuxly pumps", [(0, 12)])[0].entity == "new"


@pytest.mark.slow
def test_on_ray_only_the_calls_that_run_a_network_take_a_gpu(trained, tmp_path, monkeypatch):
    """The GPU is one that Ray is told of, and the networks run on the CPU."""
    from textmill.flows.ray.local import local_ray
    from textmill.flows.ray.tasks import RayTasks

    recipe, _ = trained
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')

    def count_gpus(element, *_):
        import ray

        yield Part(counters={"gpus": len(ray.get_gpu_ids())})

    store = Store(tmp_path)
    openers = partial(open_shared_linker, device="cpu")
    stage = LinkMentions(Knowledge(**recipe["knowledge"]), store, open_linker=openers)
    inputs = [manifest(recipe, name).parts for name in ("documents", "entities", "parts")]
    with local_ray(2), RayTasks({"CPU": 1}, threading.Event(), offers_gpu=True) as tasks:
        counts = [
            tasks.send(store, "mentions", count_gpus, number, SharedArguments(each))
            for number, each in enumerate(NetworkOpeners(None, None, o) for o in (None, openers))
        ]
        _, partition = Pool(1, send=tasks.send).run(stage, *inputs)

    assert [part.counters["gpus"] for [part] in counts] == [0, 1]
    [local] = manifest(recipe, "mentions").parts_with("linked")
    columns = ["document", "char_start", "char_end", "entity"]
    assert partition.table("linked").select(columns) == local.table("linked").select(columns)
