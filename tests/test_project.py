"""Imports point down, and what was released stays."""

import ast
import inspect
import re
import runpy

import pytest
import typer
import yaml

from helpers import ROOT
from textmill import flows, schemas, trainers, transforms
from textmill.flows.cli.main import app
from textmill.flows.telemetry import NO_ANALYTICS
from textmill.trainers.methods import TRAINERS

FORBIDDEN = {
    "schemas": r"transforms|trainers|flows|apache_beam|prefect|ray|torch",
    "transforms": r"trainers|flows|prefect|ray|torch",
    "transforms/text": r"apache_beam",
    "trainers": r"flows|transforms(?!\.text)|apache_beam|prefect|ray|transformers",
    "trainers/vectors": r"torch",
}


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


def signature_of(function):
    """An argument that may be given by position has that after its name."""
    for number, own in enumerate(inspect.signature(function).parameters.values()):
        yield own.name if own.kind == own.KEYWORD_ONLY else f"{own.name}/{number}"


def interface():
    """The arguments of what is exported, the flags of each command, and the recipe's keys."""
    found, rows = {}, runpy.run_path(str(ROOT / "docs/reference.py"))["rows"]
    for package in (flows, schemas, trainers, transforms):
        for name in {*package.__all__} - {"TextmillError"}:
            own = getattr(package, name)
            found[f"{package.__name__}.{name}"] = getattr(own, "model_fields", signature_of(own))
    for name, command in typer.main.get_command(app).commands.items():
        found[f"textmill {name}"] = [f for own in command.params for f in own.opts if f[0] == "-"]
    for name, own in (
        {"recipe": schemas.Recipe} | {n: m.settings for n, m in TRAINERS.items()}
    ).items():
        found[name] = [row.split("`")[1] for row in rows(own)]
    return {name: [*own] for name, own in sorted(found.items())}


def test_the_released_interface_is_kept():
    """That file only grows, since whatever went from it would break somebody's program."""
    released, now = yaml.safe_load((ROOT / "tests/interface.yaml").read_text()), interface()

    assert {name: [x for x in own if x in now[name]] for name, own in released.items()} == released


def test_a_workers_runs_send_no_analytics():
    deployments = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]

    assert [d["work_pool"]["job_variables"]["env"] for d in deployments] == [NO_ANALYTICS] * 3
