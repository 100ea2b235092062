"""`textmill push`, with the hub's real client and a stand-in for the hub on loopback."""

import json
import shutil
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from commands import call
from huggingface_hub import constants

from textmill.schemas import TextmillError
from textmill.trainers import load

REPOSITORY = "team/vectors"


class StandIn(BaseHTTPRequestHandler):
    """It has one repository, and takes every file within the commit's request."""

    def do_GET(self):
        if self.is_refused():
            return
        files = [{"rfilename": name} for name in self.server.repository.files]
        self.answer(
            {"id": REPOSITORY, "private": self.server.repository.private, "siblings": files}
        )

    def do_POST(self):
        repository, url = self.server.repository, f"{constants.ENDPOINT}/{REPOSITORY}"
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        request, *changes = map(json.loads, lines)
        if self.is_refused():
            return
        if self.path.endswith("/create"):
            if repository.private is not None:
                return self.answer({"url": url}, 409)
            repository.private = request.get("private") or request.get("visibility") == "private"
        for change in changes:
            repository.files.pop(path := change["value"]["path"], None)
            if change["key"] == "file":
                repository.files[path] = b64decode(change["value"]["content"])
        modes = {"uploadMode": "regular", "shouldIgnore": False}
        files = [file | modes for file in request.get("files", [])]
        self.answer({"url": url, "files": files, "commitUrl": f"{url}/commit/1", "commitOid": "1"})

    def is_refused(self):
        if is_stranger := self.headers["Authorization"] != "Bearer only-for-tests":
            self.answer({"error": "Invalid credentials"}, 401)
        return is_stranger

    def answer(self, fields, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def repository(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.repository = SimpleNamespace(private=None, files={})
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_TOKEN", "only-for-tests")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.repository
        server.shutdown()


@pytest.fixture
def model(built, tmp_path):
    return shutil.copytree(built[1].models["encoder"], tmp_path / "encoder")


def test_a_model_arrives_whole_and_private_and_without_other_files(repository, model, tmp_path):
    (model / "my notes.txt").write_text("mine")

    assert "which is private" in call("push", model, REPOSITORY)

    assert repository.private and not {"my notes.txt", "recipe.yaml"} & repository.files.keys()
    (fetched := tmp_path / "fetched").mkdir()
    for name, content in repository.files.items():
        (fetched / name).write_bytes(content)
    np.testing.assert_array_equal(load(fetched).embed("the cargo"), load(model).embed("the cargo"))


def test_an_earlier_models_files_go_and_a_licence_stays(repository, built, model):
    call("push", model, REPOSITORY)
    repository.files["LICENSE"] = b"ours"

    call("push", built[1].models["vectors"], REPOSITORY)

    assert {"LICENSE", "vectors.txt"} <= repository.files.keys()
    assert "tokenizer.json" not in repository.files


@pytest.mark.parametrize(
    ("private", "files", "flag"), [(False, {}, "--public"), (True, {"work.py": b""}, "--force")]
)
def test_a_public_or_foreign_repository_needs_a_flag(repository, model, private, files, flag):
    repository.private, repository.files = private, dict(files)

    with pytest.raises(TextmillError, match=f"Add {flag}"):
        call("push", model, REPOSITORY)
    assert repository.files == files

    call("push", model, REPOSITORY, flag)
    assert "model.json" in repository.files


def test_a_bad_token_and_a_damaged_model_are_named(repository, model, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "wrong")
    with pytest.raises(TextmillError, match=r"Invalid credentials.*HF_TOKEN"):
        call("push", model, REPOSITORY)

    (model / "tokenizer.json").write_text("{}")
    with pytest.raises(TextmillError, match="damaged files"):
        call("push", model, REPOSITORY)
    assert repository.private is None
