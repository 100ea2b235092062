"""What the released commit stored opens whole, answers as it did, and goes on."""

import json
import os
import subprocess
import sys

import pytest
from firms import reports
from released import STOPPED_AT, UNFINISHED, answer
from streams import published, take_in

from helpers import ROOT, build, write_jsonl
from textmill.trainers.neural import loop

RELEASED = "1a2d810aad7e54f62efc7ecaf89b77244d4e598c"
PACKAGES = ("schemas", "transforms", "trainers", "flows")
HELPERS = ("tests/helpers.py", "tests/labelled.py")  # today's import modules that have moved

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(tmp_path):
    """The recipe, and each model's answers, as the released code left them."""
    archive = ["git", "archive", "--prefix=textmill/", RELEASED, *PACKAGES, *HELPERS]
    packed = subprocess.run(archive, cwd=ROOT, capture_output=True)
    if packed.returncode:
        pytest.skip("this checkout lacks the history with the released commit")
    (code := tmp_path / "code").mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=packed.stdout, check=True)
    script = [sys.executable, "-P", ROOT / "tests/released.py", tmp_path]
    path = os.pathsep.join(map(str, [code, code / "textmill/tests", ROOT / "tests"]))
    subprocess.run(script, env=os.environ | {"PYTHONPATH": path}, check=True)
    return json.loads((tmp_path / "stored.json").read_text())


def test_a_released_workspace_opens_answers_resumes_and_refreshes(stored, tmp_path, monkeypatch):
    recipe, steps = stored["recipe"], []
    for name, expected in stored["answers"].items():
        found = answer(tmp_path / "workspace/models" / name)
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5), name

    def counted_step(job, network, optimiser, examples, step):
        steps.append((job.name, step))
        return train_step(job, network, optimiser, examples, step)

    train_step = loop.train_step
    monkeypatch.setattr(loop, "train_step", counted_step)
    recipe["knowledge"]["matching"] = []  # the released linker's rules
    resumed = build(recipe)

    remaining = range(STOPPED_AT + 1, UNFINISHED["steps"] + 1)
    assert [each for each in steps if each[0] != "topics"] == [("unfinished", n) for n in remaining]
    versions = {name: published(recipe, name) for name in resumed.models}
    assert versions.pop("topics") == 2  # All tasks are fine-tuned anew, so that they compare.
    assert versions == dict.fromkeys(stored["answers"].keys() - {"topics"} | {"unfinished"}, 1)

    recipe["corpus"]["sources"] += [str(write_jsonl(tmp_path / "more.jsonl", reports(100, seed=1)))]
    refreshed = take_in(recipe, "refresh.tolerance=1")

    assert refreshed.refused == {}
    for name in recipe["models"].keys() - {"transe"}:  # which reads no text
        lineage = json.loads((refreshed.models[name] / "lineage.json").read_text())
        assert (published(recipe, name), lineage["parent"]) == (2, 1), name
