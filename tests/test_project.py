"""The docs say what the code does, and imports point down."""

import ast
import re
import runpy
import shlex
import subprocess

import pytest
import yaml

from helpers import ROOT, TEXTMILL, TOPICS, sentences
from textmill.flows.quiet import NO_ANALYTICS
from textmill.schemas.loading import load_recipe

FORBIDDEN = {
    "schemas": r"transforms|trainers|flows|apache_beam|prefect|ray|torch",
    "transforms": r"trainers|flows|prefect|ray|torch",
    "transforms/text": r"apache_beam",
    "trainers": r"flows|transforms(?!\.text)|apache_beam|prefect|ray|transformers",
    "trainers/vectors": r"torch",
}
PAGES_WITH_RECIPES = (
    "recipe",
    "sources",
    "cleaning",
    "buckets",
    "cluster",
    "gpus",
    "encoders",
    "knowledge",
    "language",
    "refreshing",
    "tasks",
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_down(folder):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        if folder == "trainers/vectors" and path.name.startswith("torch_"):
            continue  # imported only when they are asked for
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module or "")

    assert "numpy" in imported or "pydantic" in imported
    assert [name for name in imported if re.match(rf"({FORBIDDEN[folder]})\b", name)] == []


def test_the_recipe_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/reference.py"))

    assert script["page"]() == script["PAGE"].read_text("utf-8"), "run python docs/reference.py"


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES_WITH_RECIPES)])
def test_the_docs_recipes_load(page):
    assert [load_recipe(yaml.safe_load(block)) for block in blocks(page, "yaml")]


def test_the_docs_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("\n".join(sentences(200)))

    rows = (
        f"{words[n % len(words)]} {n},{topic}" for topic, words in TOPICS.items() for n in range(9)
    )
    (tmp_path / "topics.csv").write_text("\n".join(["text,label", *rows]))

    for page in ("commands", "language", "tasks"):
        for block in blocks(f"docs/{page}.md", "python"):
            exec(block, {})

    printed = capsys.readouterr().out
    assert "(100,) [(" in printed
    assert "{'label': " in printed
    assert printed.count("{'word': ") == 3


@pytest.mark.slow
def test_the_guide_runs_and_its_encoder_knows_the_stated_facts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/guide.md").read_text("utf-8")
    for name, text in re.findall(r"\n`(\w+\.(?:csv|yaml))`.*?```\w+\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(text)
    exec(*blocks("docs/guide.md", "python"), {})

    printed = [
        subprocess.run(
            [TEXTMILL, *shlex.split(line)[1:]], capture_output=True, text=True, check=True
        ).stdout
        for block in blocks("docs/guide.md", "sh")
        for line in block.splitlines()
    ]

    assert "mercury-room  Mercury  alias" in printed[2]
    assert float(re.search(r"mean +16 +([\d.]+)% +50.0%", printed[4])[1]) >= 100 * 14 / 16
    assert printed[5].splitlines()[1].startswith("Dublin")


def test_a_workers_runs_send_no_analytics():
    deployments = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]

    assert [d["work_pool"]["job_variables"]["env"] for d in deployments] == [NO_ANALYTICS] * 3
