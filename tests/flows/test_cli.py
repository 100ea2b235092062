import gc
import gzip
import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from commands import call
from labelled import write_set

from helpers import ROOT, TEXTMILL, build, sentences, write_jsonl
from textmill.flows.cli import demo
from textmill.flows.cli.adhoc_recipes import one_model_recipe
from textmill.flows.cli.main import main
from textmill.schemas.plugins import CodeSnapshot
from textmill.trainers.methods import METHODS

HEAVY = {"apache_beam", "numba", "prefect", "ray", "torch", "transformers"}


PLUGIN_KIND = """
from textmill.schemas import ClassifySettings
from textmill.trainers import PooledClassifier, TaskKind, TaskNetwork

class MySettings(ClassifySettings):
    knob: int = 0

topics = TaskKind(
    settings=MySettings, label_format="classify", networks={"pooler": TaskNetwork(PooledClassifier)}
)
"""
ONE_THREAD = "compute.train.threads=1"


@pytest.fixture
def run_main(tmp_path, monkeypatch):
    """Runs the entry point in this process, and undoes what it does to the process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["textmill", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def modules_after(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    code += "from textmill.flows.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    assert not modules_after("--help") & {*HEAVY, "numpy", "pydantic"}


@pytest.mark.slow
def test_train_is_light_and_saves_a_recipe_that_is_up_to_date(tmp_path):
    (tmp_path / "a=b.txt.gz").write_bytes(gzip.compress("\n".join(sentences(50)).encode()))
    settings = ["dim=7", "seed=3", "min_count=2"]
    out = tmp_path / "w"

    loaded = modules_after("train", "glove", tmp_path / "a=b.txt.gz", "-o", out, *settings)

    assert loaded & HEAVY == {"apache_beam", "numba"}
    assert (out / "models/glove/vectors.txt").read_text().startswith("22 7\n")
    saved = yaml.safe_load((out / "recipe.yaml").read_text())
    assert (saved["seed"], saved["words"]["min_count"]) == (3, 2)
    assert call("run", out / "recipe.yaml", "--dry-run").count("up to date") == 6
    assert not modules_after("run", out / "recipe.yaml", "--local") & HEAVY


def test_a_bare_key_of_train_goes_to_its_section_and_steps_to_the_model():
    settings = ["steps=7", "seed=3", "min_count=2", "corpus.steps=[mask_emails]"]

    recipe = one_model_recipe("bert", ["a.txt", *settings], "w")

    assert (recipe.models["bert"].steps, recipe.seed, recipe.words.min_count) == (7, 3, 2)
    assert len(recipe.corpus.steps) == 1


def test_a_run_and_the_status_give_a_command_that_prints_what_was_dropped(tmp_path):
    (tmp_path / "a.jsonl").write_text(2 * (json.dumps({"text": "Said twice. " * 50}) + "\n"))
    workspace = tmp_path / "my runs"
    corpus = {"sources": ["a.jsonl"], "validation": 0}
    fields = {"workspace": str(workspace), "corpus": corpus, "models": {"v": {"method": "glove"}}}
    (recipe := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(fields))

    printed = call("run", recipe, "--local", "--stage", "documents"), call("status", workspace)

    [command] = {text.partition("To read them: ")[2].splitlines()[0] for text in printed}
    assert "Said twice." in call(*shlex.split(command)[1:])


def test_status_lists_keys_paths_and_counters(built):
    workspace = built[0]["workspace"]

    stages = json.loads(call("status", workspace, "--json"))["stages"]

    assert stages["documents"]["counters"]["documents"] == 300
    assert Path(stages["tokenizer"]["path"], "tokenizer.json").exists()
    assert all(stage["key"][:8] in call("status", workspace) for stage in stages.values())


@pytest.mark.parametrize(
    ("stage", "keys"),
    [
        ("documents", "id text split"),
        ("chunks", "chunks"),
        ("words", "word count"),
        ("cooccurrence", "word context weight"),
        ("tokenizer", "id token merges"),
        ("shards", "text tokens word_starts"),
        ("masks", "segments edits labels pieces"),
    ],
)
def test_show_prints_every_stage(built, stage, keys):
    workspace = built[0]["workspace"]

    lines = call("show", workspace, stage, "--json", "--limit", 3).splitlines()

    assert [json.loads(line).keys() >= set(keys.split()) for line in lines] == [True] * 3
    assert len(call("show", workspace, stage).splitlines()) == 11


def test_a_limit_of_zero_is_all(built):
    printed = call("show", built[0]["workspace"], "masks", "--json", "--limit", 0)

    assert len(printed.splitlines()) == 60


def test_users_text_is_neither_markup_nor_an_escape(corpus_of):
    recipe = corpus_of(["[bold]x[/red] :smile: \x1b[2J"])
    build(recipe, stage="documents")

    assert "[bold]x[/red] :smile: \\x1b[2J" in call("show", recipe["workspace"], "documents")


def test_models_can_be_queried_and_methods_listed(built):
    models = built[1].models

    assert len(call("neighbors", f"{models['vectors']}@1", "bread", "-n", 4).splitlines()) == 5
    assert call("fill", models["encoder"], "the [MASK] and [MASK]").count("probability") == 2
    assert [line.split()[0] for line in call("methods").splitlines()][1:] == list(METHODS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nothing.yaml", "nothing.yaml: cannot read the recipe"),
        ("train glove nothing.txt -o w", "nothing.txt: no such file"),
        ("train glove a.txt -o w dimm=3", "Did you mean 'dim'?"),
        ("train glov a.txt -o w", "Did you mean 'glove'?"),
        ("train glove a.txt -o a.txt", "cannot be a workspace"),
        ("train glove a.txt -o .", "recipe.yaml would be written over"),
        ("train glove ~nobody-at-all/a.txt -o w", "no such file"),
        ("train nowhere:mine a.txt -o w", "there is no module 'nowhere'"),
        ("finetune random nowhere:mine --train a.txt -o w", "there is no module 'nowhere'"),
        ("serve a/news.yaml b/news.yaml", "Two recipes are named news"),
        ("deploy nothing.yaml", "nothing.yaml: cannot read the recipe"),
        ("watch nothing.yaml --local", "nothing.yaml: cannot read the recipe"),
        ("status .", "is no workspace"),
        ("show {w} word", "Did you mean 'words'?"),
        ("neighbors {w} bread", "is no model"),
        ("neighbors {w}/models/vectors braed", "Near spellings: bread"),
        ("fill {w}/models/vectors [MASK]", "is a glove model"),
    ],
)
def test_a_mistake_gets_status_two_and_one_line(
    built, run_main, tmp_path, capsys, arguments, message
):
    (tmp_path / "a.txt").write_text("some text")
    (tmp_path / "recipe.yaml").write_text("# mine")

    status = run_main(arguments.format(w=built[0]["workspace"]).split())

    [line] = capsys.readouterr().err.splitlines()
    assert status == 2
    assert message in line


@pytest.mark.slow
def test_the_installed_command_prints_nothing_else_with_a_mistake(built):
    command = [TEXTMILL, "neighbors", built[1].models["vectors"], "braed"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_a_language_model_is_trained_and_generates(tmp_path):
    (tmp_path / "a.txt").write_text("one two three\n" * 3)

    call("train", "ngram", tmp_path / "a.txt", "-o", tmp_path / "w", "min_count=1", "validation=0")

    assert call("generate", tmp_path / "w/models/ngram", "one") == "one two three\n"


def test_align_links_the_words_that_occur_together(tmp_path):
    (tmp_path / "text.de").write_text("das haus\ndas buch\nein buch\n")
    (tmp_path / "text.en").write_text("the house\nthe book\na book\n")

    assert call("align", tmp_path / "text.de", tmp_path / "text.en") == "0-0 1-1\n" * 3


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """The working folder has a module with a method, and one with a kind of task."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "docs/examples/objectives.py", tmp_path)
    (tmp_path / "my_kinds.py").write_text(PLUGIN_KIND)
    yield
    CodeSnapshot().install()


def test_train_and_finetune_take_the_users_own_method_and_kind(plugins, tmp_path):
    write_jsonl(tmp_path / "texts.jsonl", sentences(40))
    labels = write_set(tmp_path, "classify", 20)
    shared = ["tracking=[]", ONE_THREAD]
    settings = ["steps=1", "batch=2", "length=16", "tokenizer.size=270", "detection_weight=0.5"]

    call("train", "objectives:detection", "texts.jsonl", "-o", "w", *settings, *shared)
    finetune = ["finetune", "w/models/detection", "my_kinds:topics", "--train", labels, "-o", "t"]
    call(*finetune, "epochs=1", "knob=3", *shared)

    trained = json.loads(Path("w/models/detection/model.json").read_text())
    assert (trained["method"], trained["detection_weight"]) == ("objectives:detection", 0.5)
    assert json.loads(Path("t/models/topics/model.json").read_text())["knob"] == 3
    assert "label" in json.loads(call("predict", "t/models/topics", "bread", "--json"))
    assert "would run" not in call("run", "w/recipe.yaml", "--dry-run")


def test_the_demo_runs_on_a_little_text_and_its_workspace_links(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "CORPUS_CHARACTERS", 20_000)
    encoder = "encoder: {method: spanbert, steps: 1, batch: 2, length: 16}"
    overrides = [f"models={{{encoder}}}", "tokenizer.size=270", "tracking=[]", ONE_THREAD]

    printed = call("demo", "-o", tmp_path / "demo", "--local", *overrides)

    assert "A masked example" in printed
    entity = json.loads((tmp_path / "demo/entities.jsonl").read_text().splitlines()[-1])
    assert entity["id"] in call("link", tmp_path / "demo", f"See the {entity['name']}.", "--json")


def test_the_demo_reads_prose_without_importing(tmp_path):
    prose = "This is a sentence of plain words that says something."
    example = ">>> call it with a few plain words"
    code = f'raise SystemExit\ndef f():\n    """{prose}\n\n    {example}\n    """\n'
    for name in ("a.py", "copy.py"):
        (tmp_path / name).write_text(code)

    assert list(demo.documentation(tmp_path)) == [{"id": "a.py", "text": prose}]
