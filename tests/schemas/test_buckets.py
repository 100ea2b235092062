import bz2
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import build, rows
from servers import S3_KEYS, free_port, wait_until
from textmill.schemas import Corpus, TextmillError
from textmill.schemas.errors import TransientError
from textmill.schemas.sources.listing import list_files
from textmill.schemas.storage import cache, locks
from textmill.schemas.storage.atomic import atomic_write, write_json, write_text
from textmill.schemas.storage.paths import Url, children, locate, relative_path
from textmill.schemas.workspace.artifacts import File, Manifest, Part
from textmill.schemas.workspace.ledger import Ledger
from textmill.schemas.workspace.versions import Versions, find_model
from textmill.schemas.workspace.workspace import Workspace
from textmill.transforms.engine.store import PartWriter
from textmill.transforms.text.readers.decoding import read_lines

NAMES = ["a.txt", "b.jsonl", "deep/c.txt", "deep/er/d é+%20.txt", ".hidden", "deep/.git/e.txt"]
NAMES += ["odd [1]/f.txt", "deeper.txt"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TEXTMILL_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    ["", "deep", "deep/", "deep//er", "*.txt", "**/*.txt", "d*", "*/*/*", "?.*", "odd [1]", ".h*"],
)
def test_a_source_names_the_same_files_as_on_a_disk(s3, tmp_path, pattern):
    for root in (s3, tmp_path):
        for name in NAMES:
            write_text(root / name, "text")

    remote, local = (
        {relative_path(file, root) for file in list_files(Corpus(sources=[f"{root}/{pattern}"]))}
        for root in (s3, tmp_path)
    )

    assert remote == local != set()


@pytest.mark.slow
def test_an_object_that_is_written_over_joins_the_next_batch(s3):
    corpus = Corpus(sources=[str(s3)])
    for name in "ab":
        write_text(s3 / name, "same")
    first, _ = Ledger(0, {}).scan(corpus)
    write_text(s3 / "a", "else")
    write_text(s3 / "b", "same")

    assert [(file.path[-1], file.batch) for file in first.scan(corpus)[1]] == [("b", 1), ("a", 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2)])
def test_objects_are_read_as_they_are_and_a_cut_off_one_is_named(s3, suffix, library):
    packed = library.compress(b"one\ntwo\n")
    for name, data in ((f"whole.{suffix}", packed), (f"cut.{suffix}", packed[:-9])):
        with atomic_write(s3 / name) as path:
            path.write_bytes(data)

    assert list(read_lines(str(s3 / f"whole.{suffix}"))) == [(1, "one"), (2, "two")]
    with pytest.raises(TextmillError, match=rf"cut\.{suffix}.*cut off"):
        list(read_lines(str(s3 / f"cut.{suffix}")))


@pytest.mark.slow
def test_a_failed_write_leaves_the_old_object(s3):
    write_text(s3 / "f", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(s3 / "f") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt

    assert [file.read_text() for file in s3.files()] == ["old"]


@pytest.mark.slow
def test_the_endpoint_may_be_in_the_url(s3, s3_server, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    root = locate(f"{s3}/w?endpoint_override={s3_server}&scheme=http")
    part = Part(files={"f": File.write(root / "f", lambda path: path.write_text("1"))})
    Manifest("words", "", {}, {}, [part]).write(root / "sub/manifest.json")

    assert Manifest.read(root / "sub/manifest.json").parts[0].files == part.files


@pytest.mark.slow
def test_the_stores_errors_name_cause_and_remedy(s3, monkeypatch):
    with pytest.raises(TextmillError, match="no such bucket"):
        Workspace("s3://absent/w").create()
    with pytest.raises(TextmillError, match="no such object or folder"):
        list_files(Corpus(sources=[f"{s3}/absent/*.txt"]))
    with pytest.raises(TextmillError, match="Did you mean 'region'"):
        locate(f"{s3}?regoin=x").exists()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(TextmillError, match="access was refused") as raised:
        (s3 / "f").exists()
    assert not isinstance(raised.value, TransientError)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(TransientError, match="did not answer"):
        (s3 / "f").exists()


@pytest.mark.slow
def test_a_client_with_keys_asks_no_metadata_address(tmp_path):
    """In a network namespace with no route at all, so even a fault here would reach nobody."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if not all(map(shutil.which, ("unshare", "strace"))) or subprocess.call([*isolated, "true"]):
        pytest.skip("this needs Linux's network namespaces and strace")
    code = "from textmill.schemas.storage.paths import locate\n"
    code += "locate('s3://mill/f?endpoint_override=127.0.0.1:9').exists()"
    traced = ["strace", "-f", "-e", "trace=connect", "-o", tmp_path / "trace"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")} | S3_KEYS

    subprocess.run([*isolated, *traced, sys.executable, "-c", code], env=environment)

    assert set(re.findall(r'inet_addr\("(.*?)"', (tmp_path / "trace").read_text())) == {"127.0.0.1"}


@pytest.mark.slow
def test_copies_are_fetched_once_checked_and_make_room(s3, monkeypatch):
    old, new = (File.write(s3 / n, lambda path, n=n: path.write_text(n * 100)) for n in "ab")
    write_text(s3 / "a", "x" * 100)
    assert old.local().read_text() == "a" * 100

    os.utime(old.local(), (0, 0))
    monkeypatch.setenv("TEXTMILL_CACHE_GB", "150e-9")
    monkeypatch.setattr(cache, "_last_eviction", -1e9)
    cache.evict_if_full()

    assert os.listdir(cache.folder() / "files") == [new.checksum]  # noqa: PTH208
    with pytest.raises(TextmillError, match="a is damaged"):
        old.local()


@pytest.mark.slow
def test_some_columns_cost_no_copy(s3):
    schema = pa.schema({"text": pa.string(), "n": pa.int64()})
    part = Part(files=PartWriter(s3, "key").table("t", schema, ["a", "b"], [1, 2]))
    part.files["t"].local().unlink()

    assert part.columns("t", "n").to_pydict() == {"n": [1, 2]}
    assert children(cache.folder() / "files") == []


@pytest.mark.slow
def test_a_version_whose_upload_broke_off_does_not_count(s3):
    versions = Versions(s3, "m")
    for text in ("first", "second"):
        write_text(versions.path(max(versions.numbers(), default=0) + 1) / "half", "")
        with versions.draft() as draft:
            (draft / "model.json").write_text(text)
            part = Part(files={"model.json": File.at(draft / "model.json")})
            Manifest("model", text, {}, {}, [part]).write(draft / "manifest.json")
            versions.publish(versions.add(draft))

    assert versions.numbers() == [2, 4]  # what lies at 1 and 3 might be the user's
    assert not (versions.path(4) / "half").exists()
    assert (s3 / "models/m/model.json").read_text() == "second"
    assert find_model(f"{s3}/models/m") == versions.path(4)
    assert (find_model(f"{s3}/models/m@2") / "model.json").read_text() == "first"


@pytest.mark.slow
def test_a_report_is_stale_if_the_state_changed_within_its_second(s3):
    workspace = Workspace(s3)
    write_text(workspace.report, "")
    write_text(s3 / "workspace.json", "")
    assert workspace.report_is_stale()

    time.sleep(1.1)
    write_text(workspace.report, "")

    assert not workspace.report_is_stale()


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RETRY_SECONDS", 0.02)
    return tmp_path if request.param == "disk" else request.getfixturevalue("s3")


def test_runs_that_start_together_take_turns(root):
    inside = set()
    holder_counts = []
    messages = []

    def work(number):
        with Workspace(root).locked(messages.append):
            inside.add(number)
            wait_until(lambda: messages)
            time.sleep(0.2)
            holder_counts.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))

    assert holder_counts == [1] * 4
    assert f"process {os.getpid()} on " in messages[0]


@pytest.mark.slow
def test_a_killed_runs_lock_frees_itself(root):
    code = "import sys; from textmill.schemas.workspace.workspace import Workspace\n"
    code += "with Workspace(sys.argv[1]).locked(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, str(root)], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(TextmillError, match=f"process {other.pid}"), Workspace(root).locked():
            pass
        other.kill()

    with Workspace(root).locked() as confirm:
        confirm()


@pytest.mark.slow
def test_another_machines_lease_holds_until_it_expires(s3, monkeypatch):
    write_json(s3 / ".leases/other", {"host": "far", "process": 2**22, "processes": "elsewhere"})
    with pytest.raises(TextmillError, match="on far"), Workspace(s3).locked():
        pass
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)  # the store tells no shorter time
    time.sleep(1.1)

    with Workspace(s3).locked():
        assert not (s3 / ".leases/other").exists()


@pytest.mark.slow
def test_a_lease_is_renewed_and_its_loss_is_noticed(s3, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.3)
    with Workspace(s3).locked() as confirm:
        [(lease, taken)] = (s3 / ".leases").files().items()
        wait_until(lambda: lease.stat().st_mtime_ns > taken.st_mtime_ns, seconds=20)
        lease.unlink()

        with pytest.raises(TextmillError, match="another took it over"):
            confirm()


@given(st.text("a/.?=%&+ é#*", min_size=1), st.sampled_from(["", "region=x&scheme=http"]))
def test_a_url_of_any_object_is_read_back_as_that_object(name, query):
    url = Url("s3", f"bucket/{name}", query)

    assert locate(str(url)) == url


@pytest.mark.slow
def test_objects_with_odd_names_are_read(s3):
    names = ["page?id=3.txt", "a%3Fb=1.txt", "plain.txt"]
    for name in names:
        write_text(s3 / name, f"the text of {name}")
    recipe = {"workspace": f"{s3}/w", "corpus": {"sources": [str(s3)], "validation": 0}}

    build(recipe, stage="documents")

    assert {row["text"] for row in rows(recipe, "documents")} == {f"the text of {n}" for n in names}
    with pytest.raises(TextmillError, match="// in its name"):
        Url("s3", f"{s3.key}/a//b.txt").read_text()


@pytest.fixture
def store(monkeypatch):
    """Starts a server on loopback that answers each request with a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answers[0](self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

    answers = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        variables = dict.fromkeys(("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"), address)
        for name, value in (S3_KEYS | variables).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield answers.append
        server.shutdown()


def test_a_bucket_in_another_region_is_followed_there(store, monkeypatch):
    def answer(request):
        is_signed_for_it = "/eu-north-1/s3/" in request.headers["Authorization"]
        return 200 if is_signed_for_it else 301, {"x-amz-bucket-region": "eu-north-1"}, b"text"

    store(answer)
    monkeypatch.setenv("AWS_REGION", "us-west-2")

    assert locate("s3://far/file").stat().st_size == 4


def test_a_refusal_under_a_profile_says_how_to_assume_its_role(store, monkeypatch):
    store(lambda _: (403, {}, b""))
    monkeypatch.setenv("AWS_PROFILE", "analyst")

    with pytest.raises(TextmillError, match=r"access was refused.*credential_process"):
        locate("s3://far/file").stat()


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (400, "Bucket is a requester pays bucket", "gs://b/file: .*requester pays"),
        (404, "The specified bucket does not exist.", "no such bucket"),
    ],
)
def test_errors_of_gcs_are_explained(store, status, message, expected):
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    store(lambda _: (status, {"Content-Type": "application/json"}, body))

    with pytest.raises(TextmillError, match=expected):
        write_text(locate("gs://b/file"), "")
