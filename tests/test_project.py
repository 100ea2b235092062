"""What was released stays."""

import inspect
import runpy

import typer
import yaml

from helpers import ROOT
from textmill import flows, schemas, trainers, transforms
from textmill.flows.cli.main import app
from textmill.flows.telemetry import NO_ANALYTICS
from textmill.trainers.methods import TRAINERS


def arguments_of(function):
    """An argument that may be given by position has that after its name."""
    for number, argument in enumerate(inspect.signature(function).parameters.values()):
        is_keyword = argument.kind == argument.KEYWORD_ONLY
        yield argument.name if is_keyword else f"{argument.name}/{number}"


def interface():
    """The arguments of what is exported, the flags of each command, and the recipe's keys."""
    names = {}
    for package in (flows, schemas, trainers, transforms):
        for name in set(package.__all__) - {"TextmillError"}:
            exported = getattr(package, name)
            fields = getattr(exported, "model_fields", None)
            names[f"{package.__name__}.{name}"] = list(fields or arguments_of(exported))
    for name, command in typer.main.get_command(app).commands.items():
        options = [option for parameter in command.params for option in parameter.opts]
        names[f"textmill {name}"] = [option for option in options if option.startswith("-")]
    rows = runpy.run_path(str(ROOT / "docs/reference.py"))["rows"]
    settings = {name: method.settings for name, method in TRAINERS.items()}
    for name, keys in ({"recipe": schemas.Recipe} | settings).items():
        names[name] = [row.split("`")[1] for row in rows(keys)]
    return dict(sorted(names.items()))


def test_the_interface_is_the_recorded_one():
    """That file only grows, since whatever went from it would break somebody's program."""
    recorded = yaml.safe_load((ROOT / "tests/interface.yaml").read_text())

    assert {name: set(keys) for name, keys in interface().items()} == {
        name: set(keys) for name, keys in recorded.items()
    }


def test_a_workers_runs_send_no_analytics():
    deployments = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]

    assert [d["work_pool"]["job_variables"]["env"] for d in deployments] == [NO_ANALYTICS] * 3
