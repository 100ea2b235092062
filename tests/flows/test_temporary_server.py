import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil
import pytest
import yaml

from helpers import TEXTMILL
from servers import wait_until

# The server's Python dies at once, with a message that passes through no logger.
FAILING_SERVER = """
import os, sys
from textmill.flows.prefect.temporary_server import reporting_to, start_if_needed
from textmill.schemas import TextmillError
os.environ["PYTHONHOME"] = "nowhere"
try:
    with reporting_to(start_if_needed()):
        pass
except TextmillError as error:
    print("still here")
    sys.exit(str(error))
"""
TWO_RUNS = """
import sys, psutil
from textmill.flows import run
for stage in ("documents", "words"):
    run(sys.argv[1], stage=stage)
assert "prefect.server.api.server" not in sys.modules, "Prefect started a server of its own"
print(*(each.pid for each in psutil.Process().children() if "--temporary" in each.cmdline()))
"""


def recorded_states(home, table):
    with closing(sqlite3.connect(home / "prefect.db", 60)) as database:
        return dict(database.execute(f"select name, state_type from {table}"))


@contextmanager
def endless_training(recipe, folder, **options):
    """`textmill run` in a session of its own, once it has begun to train."""
    (folder / "r.yaml").write_text(yaml.safe_dump(recipe))
    process = subprocess.Popen(
        [TEXTMILL, "run", folder / "r.yaml", "models.vectors.epochs=100000", "--stage=vectors"],
        env=os.environ | {"PREFECT_HOME": str(folder)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    try:
        wait_until(lambda: any(folder.glob("workspace/training/vectors/*")), process)
        yield process
    finally:
        process.kill()


@pytest.mark.slow
def test_the_runs_of_a_program_share_one_server_that_ends_with_it(recipe, tmp_path):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    command = [sys.executable, "-c", TWO_RUNS, tmp_path / "r.yaml"]

    printed = subprocess.check_output(command, env=os.environ | {"PREFECT_HOME": str(tmp_path)})

    [server] = printed.splitlines()[-1].split()
    assert not psutil.pid_exists(int(server))
    assert list(recorded_states(tmp_path, "flow_run").values()) == ["COMPLETED"] * 2
    assert recorded_states(tmp_path, "task_run")["words"] == "COMPLETED"
    assert "View at" not in (tmp_path / "workspace/logs/textmill.log").read_text()  # It has no UI.


@pytest.mark.slow
def test_what_the_server_prints_goes_to_a_log_that_its_failure_names(tmp_path):
    settings = {"PREFECT_HOME": str(tmp_path), "PREFECT_API_URL": ""}
    command = [sys.executable, "-c", FAILING_SERVER]
    log = tmp_path / "textmill-temporary-server.log"

    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert done.stdout == "still here\n"
    assert f"did not start. Its messages are in {log}." in done.stderr
    assert "Fatal Python error" not in done.stderr
    assert "Fatal Python error" in log.read_text()


@pytest.mark.slow
def test_ctrl_c_in_a_terminal_leaves_the_run_and_its_task_cancelled(recipe, tmp_path):
    states = partial(recorded_states, tmp_path)

    def is_training():
        with suppress(sqlite3.OperationalError):  # the server has no tables yet
            return states("task_run").get("vectors") == "RUNNING"

    with endless_training(recipe, tmp_path) as process:
        wait_until(is_training, process, seconds=60)
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        assert process.wait(120) == 130

    assert list(states("flow_run").values()) == ["CANCELLED"]
    assert states("task_run")["vectors"] == "CANCELLED"


@pytest.mark.slow
def test_workers_have_the_runs_priority_and_a_killed_controller_is_named(recipe, tmp_path):
    def actor(name):
        with suppress(psutil.Error):
            return next((each for each in run.children(True) if name in each.name()), None)

    with endless_training(recipe, tmp_path, stderr=subprocess.PIPE, text=True) as process:
        run = psutil.Process(process.pid)
        assert wait_until(partial(actor, "RayTrainWorker"), process).nice() == run.nice()
        wait_until(partial(actor, "TrainController"), process).kill()
        _, errors = process.communicate(timeout=120)

    assert process.returncode == 2
    assert "Error: vectors: Ray Train's controller was killed." in errors
    assert "Traceback" not in errors
