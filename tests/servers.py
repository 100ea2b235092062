"""Starts and awaits the servers that tests use."""

import shutil
import socket
import time
import urllib.request

import pytest

S3_KEYS = {"AWS_ACCESS_KEY_ID": "textmill", "AWS_SECRET_ACCESS_KEY": "only-for-tests"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    try:
        urllib.request.urlopen(url, timeout=10).close()
    except OSError:
        return False
    return True


def wait_until(condition, process=None, seconds=300):
    """Returns the condition's first true value. It fails if `process` ends before that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, f"{process.args} has ended"
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} seconds"
        time.sleep(0.1)
    return result


def minio(folder, address):
    """Returns the command for an S3 server that looks for no updates and has no console."""
    if not shutil.which("minio"):
        pytest.skip("this needs MinIO's `minio` on the PATH")
    user, password = S3_KEYS.values()
    settings = [f"MINIO_ROOT_USER={user}", f"MINIO_ROOT_PASSWORD={password}", "MINIO_CI_CD=on"]
    settings += ["MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off"]
    options = ["--quiet", "--address", address, "--certs-dir", f"{folder}/certs"]
    return ["env", *settings, "minio", "server", *options, f"{folder}/data"]
