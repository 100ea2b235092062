"""Steps, readers, methods and task kinds that lie beside a recipe."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest
import yaml

from helpers import ENCODER, ONE_THREAD, ROOT, TOPICS, build, history, rows, sentences, write_jsonl
from textmill.flows import refresh
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe
from textmill.schemas.plugins import CodeSnapshot
from textmill.trainers import load

CLEANERS = """
from footers import MARK

def strip_footer(text):
    return None if "spam" in text else text.partition(MARK)[0]

def cut(text, keep):
    return text[:keep]

def divide(text):
    return text if "second" not in text else 1 / 0

def forgetful(text):
    return text.split()
"""
READERS = """
def tickets(file):
    for line in file:
        number, text = line.decode().rstrip().split("|")
        yield {"id": number, "text": text}
"""
SMOOTHED = """
import torch
import torch.nn.functional as F
from textmill.schemas import ClassifySettings
from textmill.trainers import PooledClassifier, TaskKind, TaskNetwork

class SmoothedSettings(ClassifySettings):
    smoothing: float = 0.1

class SmoothedClassifier(PooledClassifier):
    def loss(self, items):
        logits = self.logits([item.inputs for item in items])
        labels = torch.tensor([item.target for item in items], device=logits.device)
        smoothing = self.settings.smoothing
        return F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

def read(file):
    for line in filter(None, file.lines):
        label, text = line.split(" says ")
        yield {"text": text, "label": label}

smoothed = TaskKind(
    settings=SmoothedSettings,
    label_format="classify",
    networks={"pooler": TaskNetwork(SmoothedClassifier)},
    read=read,
)
"""
TEXTS = ["The first text.\n-- \nSent from a phone", "This is spam.", "The second text."]


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "cleaners.py").write_text(CLEANERS)
    (tmp_path / "footers.py").write_text('MARK = "\\n-- \\n"\n')
    (tmp_path / "readers.py").write_text(READERS)
    (tmp_path / "kinds.py").write_text(SMOOTHED)
    shutil.copy(ROOT / "docs/examples/objectives.py", tmp_path)
    write_jsonl(tmp_path / "texts.jsonl", TEXTS)
    yield
    CodeSnapshot().install()


def write_recipe(folder, corpus, **keys):
    corpus = {"sources": ["texts.jsonl"], "validation": 0} | corpus
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump({"workspace": "workspace", "corpus": corpus} | keys))
    return path


def stored(folder, stage="documents"):
    return rows({"workspace": folder / "workspace"}, stage)


def texts_after(folder, **corpus):
    build(write_recipe(folder, corpus), stage="documents")
    return [row["text"] for row in stored(folder)]


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_steps_change_and_drop_documents_in_their_order(tmp_path):
    steps = ["cleaners:strip_footer", {"step": "cleaners:cut", "keep": 10}]

    assert texts_after(tmp_path, steps=steps) == ["The first ", "The second"]
    [dropped] = stored(tmp_path, "dropped")
    assert "cleaners:strip_footer" in json.dumps(dropped)


def test_what_steps_take_out_is_never_stored(tmp_path):
    records = [{"text": "Write to ada@example.org.", "lang": lang} for lang in ("en", "fr")]
    lines = [*map(json.dumps, records), '{"text": "ada@example.org is cut off']
    (tmp_path / "texts.jsonl").write_text("\n".join(lines) + "\n")

    texts = texts_after(tmp_path, steps=["mask_emails"], where={"lang": "en"}, on_error="skip")

    assert texts == ["Write to <email>."]
    assert b"ada@" not in everything_in(tmp_path / "workspace")


def test_only_an_edit_to_the_code_that_is_used_makes_the_stage_stale(tmp_path):
    recipe = write_recipe(tmp_path, {"steps": ["cleaners:strip_footer"]})
    build(recipe, stage="documents")

    (tmp_path / "readers.py").write_text("")
    assert build(recipe, stage="documents").built == []

    (tmp_path / "footers.py").write_text('MARK = " text"\n')
    assert build(recipe, stage="documents").built == ["documents"]
    assert [row["text"] for row in stored(tmp_path)] == ["The first", "The second"]


@pytest.mark.slow
def test_a_text_stays_excluded_when_the_steps_change(tmp_path):
    texts_after(tmp_path, steps=["cleaners:strip_footer"])
    exclude = [stored(tmp_path)[0]["id"]]
    texts_after(tmp_path, steps=["cleaners:strip_footer"], exclude=exclude)
    write_jsonl(tmp_path / "texts.jsonl", ["A new line moves the others.", *TEXTS])

    texts = texts_after(tmp_path, steps=[{"step": "cleaners:cut", "keep": 9}], exclude=exclude)

    assert texts == ["A new lin", "This is s", "The secon"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("cleaners:divide", r"divide failed on .*texts.jsonl, line 3: Zero.*cleaners.py, line 11"),
        ("cleaners:forgetful", "forgetful failed on .*line 1: .*returned a list"),
        ("cleaners:cut", "cleaners:cut: missing a required argument: 'keep'"),
        ("cleaners:strip_foter", "Did you mean 'strip_footer'"),
        ("cleanres:cut", "no module 'cleanres'. Put cleanres.py beside the recipe"),
        ("mask_email", "Did you mean 'mask_emails'"),
        ({"step": "remove", "pattern": "(a"}, "no regular expression"),
    ],
)
def test_an_error_names_the_step_and_the_document(tmp_path, step, message):
    recipe = write_recipe(tmp_path, {"steps": [step], "on_error": "skip"})

    with pytest.raises(TextmillError, match=message):
        refresh(recipe, local=True, stage="documents")


@pytest.mark.parametrize("name", ["random", "tokenizers"])
def test_a_module_may_not_take_the_name_of_an_installed_one(tmp_path, name):
    (tmp_path / f"{name}.py").write_text(CLEANERS)

    with pytest.raises(TextmillError, match="has the name of an installed module"):
        load_recipe(write_recipe(tmp_path, {"steps": [f"{name}:cut"]}))


def test_a_reader_gives_records_and_is_named_where_it_fails(tmp_path):
    source = {"sources": [{"path": "tickets.dat", "format": "readers:tickets"}]}
    (tmp_path / "tickets.dat").write_text("7|The printer is on fire.\n8|It is out again.\n")
    texts_after(tmp_path, **source)
    assert [(row["id"], row["text"]) for row in stored(tmp_path)] == [
        ("7", "The printer is on fire."),
        ("8", "It is out again."),
    ]

    (tmp_path / "tickets.dat").write_text("7|The printer is on fire.\n8|Again.\nno bar\n")
    with pytest.raises(TextmillError, match=r"dat, record 3: readers:tickets .*readers.py, line 4"):
        texts_after(tmp_path, **source)


def with_method(folder, **keys):
    write_jsonl(folder / "texts.jsonl", sentences(100))
    model = ENCODER | {"method": "objectives:detection", "detection_weight": 0.5, "steps": 3}
    keys |= {"models": {"mine": model}, "tokenizer": {"size": 300}} | ONE_THREAD
    return write_recipe(folder, {"validation": 0.1}, **keys)


def test_a_method_trains_and_its_model_opens_without_the_code(tmp_path):
    recipe = with_method(tmp_path)
    result = build(recipe)
    assert len(history(result, "mine", "train/detection")) == 3
    assert build(recipe).built == []

    code = tmp_path / "objectives.py"
    code.write_text(code.read_text().replace("[target, 2]", "[target, 2]\n        1 / 0"))
    with pytest.raises(TextmillError, match=r"objectives:detection failed: Zero.*py, line \d+"):
        build(recipe)

    CodeSnapshot().install()
    assert load(result.models["mine"]).fill("bread and [MASK]")
    assert str(tmp_path) not in (result.models["mine"] / "recipe.yaml").read_text()


def test_a_methods_keys_are_checked_as_ours_are(tmp_path):
    with pytest.raises(TextmillError, match=r"models.mine: .*Did you mean 'detection_weight'"):
        load_recipe(with_method(tmp_path), ["models.mine.detection_wieght=1"])
    with pytest.raises(TextmillError, match=r"is no textmill\.trainers\.Method"):
        load_recipe(with_method(tmp_path), ["models.mine.method=objectives:train"])


def test_a_task_kind_reads_its_own_files_and_trains_its_own_head(tmp_path):
    lines = [f"{topic} says {word}\n" for topic, words in TOPICS.items() for word in words]
    (tmp_path / "said.txt").write_text("".join(lines))
    task = {"kind": "kinds:smoothed", "train": "said.txt", "dev": 0.3, "smoothing": 1.0}
    task |= {"init": "mine", "seeds": 1, "epochs": 10, "rate": 0.003}

    result = build(with_method(tmp_path, tasks={"topic": task}))

    # With all of the weight smoothed away, the best that it can do is to say one half.
    found = load(result.models["topic"]).predict("bread")
    assert found["label"] in TOPICS
    assert found["probability"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_settings_bring_their_code_to_a_process_that_lacks_it(tmp_path):
    sent = pickle.dumps(load_recipe(with_method(tmp_path)).models["mine"])
    (tmp_path / "objectives.py").unlink()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).detection_weight)"

    assert subprocess.check_output([sys.executable, "-c", code], input=sent).strip() == b"0.5"


def test_a_deployment_carries_the_code_for_a_worker_without_the_folder(tmp_path):
    from textmill.flows.prefect.form import build_form, submitted_recipe

    recipe = load_recipe(with_method(tmp_path))
    schema, values = json.loads(json.dumps(build_form(recipe, one_stage=False, folder=tmp_path)))
    CodeSnapshot().install()
    shutil.rmtree(tmp_path)

    assert submitted_recipe(schema, values, values["recipe"]).models["mine"].detection_weight == 0.5
