import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
import yaml

from helpers import TEXTMILL
from servers import wait_until

# The server's Python dies at once, with a message that passes through no logger.
FAILING_SERVER = """
import os, sys
from textmill.flows.prefect_flow import ensure_server
from textmill.schemas import TextmillError
os.environ["PYTHONHOME"] = "nowhere"
try:
    ensure_server()
except TextmillError as error:
    print("still here")
    sys.exit(str(error))
"""


@pytest.mark.slow
def test_what_the_server_prints_goes_to_a_log_that_its_failure_names(tmp_path):
    settings = {"PREFECT_HOME": str(tmp_path), "PREFECT_API_URL": ""}
    settings["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "2"
    command = [sys.executable, "-c", FAILING_SERVER]
    log = tmp_path / "textmill-temporary-server.log"

    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert done.stdout == "still here\n"
    assert f"did not start. Its messages are in {log}." in done.stderr
    assert "Fatal Python error" not in done.stderr
    assert "Fatal Python error" in log.read_text()


@pytest.mark.slow
def test_ctrl_c_in_a_terminal_leaves_the_run_and_its_task_cancelled(recipe, tmp_path):
    def states(table):
        with closing(sqlite3.connect(tmp_path / "prefect.db", 60)) as database:
            return dict(database.execute(f"select name, state_type from {table}"))

    def is_training():
        with suppress(sqlite3.OperationalError):  # the server has no tables yet
            return states("task_run").get("vectors") == "RUNNING"

    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    process = subprocess.Popen(
        [TEXTMILL, "run", tmp_path / "r.yaml", "models.vectors.epochs=100000", "--stage=vectors"],
        env=os.environ | {"PREFECT_HOME": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: any(tmp_path.glob("workspace/training/vectors/*")), process)
        wait_until(is_training, process, seconds=60)
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        assert process.wait(120) == 130
    finally:
        process.kill()

    assert list(states("flow_run").values()) == ["CANCELLED"]
    assert states("task_run")["vectors"] == "CANCELLED"
