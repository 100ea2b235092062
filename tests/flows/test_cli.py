import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from helpers import TEXTMILL, build, sentences
from textmill.flows.cli.demo import documentation
from textmill.flows.cli.main import app
from textmill.trainers.methods import METHODS

HEAVY = {"apache_beam", "numba", "prefect", "ray", "torch", "transformers"}


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def modules_after(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    code += "from textmill.flows.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    assert not modules_after("--help") & {*HEAVY, "numpy", "pydantic"}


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
    assert (
        len(call("show", built[0]["workspace"], "masks", "--json", "--limit", 0).splitlines()) == 60
    )


def test_users_text_is_neither_markup_nor_an_escape(corpus_of):
    build(recipe := corpus_of(["[bold]x[/red] :smile: \x1b[2J"]), stage="documents")

    assert "[bold]x[/red] :smile: \\x1b[2J" in call("show", recipe["workspace"], "documents")


def test_models_can_be_tried(built):
    models = built[1].models

    assert len(call("neighbors", f"{models['vectors']}@1", "bread", "-n", 4).splitlines()) == 5
    assert call("fill", models["encoder"], "the [MASK] and [MASK]").count("probability") == 2
    assert [line.split()[0] for line in call("methods").splitlines()][1:] == [*METHODS]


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
        ("status .", "is no workspace"),
        ("show {w} word", "Did you mean 'words'?"),
        ("neighbors {w} bread", "is no model"),
        ("neighbors {w}/models/vectors braed", "Near spellings: bread"),
        ("fill {w}/models/vectors [MASK]", "is a glove model"),
    ],
)
def test_a_mistake_gets_status_two_and_one_line(built, tmp_path, arguments, message):
    (tmp_path / "a.txt").write_text("some text")
    (tmp_path / "recipe.yaml").write_text("# mine")
    command = [TEXTMILL, *arguments.format(w=built[0]["workspace"]).split()]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


def test_the_demo_reads_prose_without_importing(tmp_path):
    prose = "This is a sentence of plain words that says something."
    example = ">>> call it with a few plain words"
    code = f'raise SystemExit\ndef f():\n    """{prose}\n\n    {example}\n    """\n'
    for name in ("a.py", "copy.py"):
        (tmp_path / name).write_text(code)

    assert list(documentation(tmp_path)) == [{"id": "a.py", "text": prose}]
