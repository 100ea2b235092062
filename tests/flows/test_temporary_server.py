import os
import subprocess
import sys

# The server's Python dies at once, with a message that passes through no logger.
DOOMED = """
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


def test_what_the_server_prints_goes_to_a_log_that_its_failure_names(tmp_path):
    settings = {"PREFECT_HOME": str(tmp_path), "PREFECT_API_URL": ""}
    settings["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "2"
    command, log = [sys.executable, "-c", DOOMED], tmp_path / "textmill-temporary-server.log"

    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert done.stdout == "still here\n"
    assert f"did not start. Its messages are in {log}." in done.stderr
    assert "Fatal Python error" not in done.stderr
    assert "Fatal Python error" in log.read_text()
