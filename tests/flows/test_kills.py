import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import yaml

from helpers import TEXTMILL, repeatable, sentences, write_jsonl
from textmill.trainers import load

pytestmark = pytest.mark.slow
FILES = ["vectors/vectors.txt", "encoder/model.safetensors", "encoder/heads.safetensors"]
FILES += [f"{m}/{name}.json" for m in ("vectors", "encoder") for name in ("history", "metrics")]


@pytest.fixture
def command(recipe, tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", sentences(20_000))
    recipe["models"]["vectors"] |= {"epochs": 150, "checkpoint_seconds": 0}
    recipe["models"]["encoder"] |= {"steps": 150, "checkpoint_seconds": 0, "dropout": 0.1}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    return lambda name, *more: [TEXTMILL, "run", tmp_path / "r.yaml", f"workspace={name}", *more]


def models(workspace):
    return {name: repeatable(workspace / "models" / name) for name in FILES}


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.01)


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(command, tmp_path):
    subprocess.run(command("unbroken", "--local"), check=True)
    workspace, draw, kills = tmp_path / "killed", random.Random(0), 0

    def written():
        return {(folder, *names) for folder, _, names in os.walk(workspace) if "logs" not in folder}

    while True:
        process = subprocess.Popen(command("killed", "--local"))
        # Each kill falls amid some writing. The gaps grow, since every restart costs seconds.
        for _ in range(draw.randint(4, 10 + 10 * kills)):
            wait_for(lambda before=written(): written() != before, process)  # noqa: B008
        process.kill()
        if process.wait() == 0:
            break
        assert process.returncode == -signal.SIGKILL
        kills += 1
        assert all(load(path) for path in workspace.glob("models/[!.]*"))

    print(f"{kills} kills")
    assert kills >= 8
    assert models(workspace) == models(tmp_path / "unbroken")
    assert not list(workspace.rglob("*.textmill-tmp"))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_flow_leaves_no_process_and_the_next_resumes(command, tmp_path, signal_number):
    flow = command("w", "compute.train={workers: 2, threads: 1}", "models.encoder.dropout=0")
    flow += ["--stage=encoder"]
    process = subprocess.Popen(
        flow, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for(lambda: any(tmp_path.glob("w/training/encoder/*/step-*")), process)
    family = psutil.Process(process.pid).children(recursive=True)
    try:
        process.send_signal(signal_number)
        assert process.wait(60) != 0
        psutil.wait_procs(family, 60)
        alive = [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        assert [p.cmdline() for p in alive] == []
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()

    assert not (tmp_path / "w/models/encoder").exists()
    subprocess.run([*flow, "--local"], check=True)
    assert load(tmp_path / "w/models/encoder").fill("the [MASK]")
