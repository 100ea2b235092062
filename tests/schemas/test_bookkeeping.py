import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from textmill.schemas import TextmillError
from textmill.schemas.sources.listing import files_at
from textmill.schemas.storage.paths import Url


def write_files(folder, *names, content="Some text."):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def listed_names(folder, pattern="."):
    return [str(path.relative_to(folder)) for path in files_at(str(folder / pattern), [], "corpus")]


def commit(table, version, *actions):
    write_files(
        table, f"_delta_log/{version:020}.json", content="\n".join(map(json.dumps, actions))
    )


def test_a_jobs_bookkeeping_is_skipped_and_users_own_files_are_not(tmp_path):
    users = ["_drafts/a.md", "_index.md", "_metadata.md", "_temporary/notes.txt", "state.json"]
    jobs = ["_SUCCESS", "_metadata", "_common_metadata", "_temporary/0/task_1/part-1", "a_$folder$"]
    write_files(tmp_path, *users, "out/part-0", *(f"out/{name}" for name in jobs))

    assert listed_names(tmp_path) == sorted([*users, "out/part-0"])
    assert listed_names(tmp_path, "out/_temporary/0") == ["out/_temporary/0/task_1/part-1"]


def test_only_what_databricks_committed_and_kept_is_read(tmp_path):
    old, new, failed = (f"part-00000-tid-{id}-ab-c000.csv" for id in (1, 2, 3))
    write_files(tmp_path, old, new, failed, "_started_2", "_started_3")
    write_files(tmp_path, "_committed_1", content=json.dumps({"added": [old], "removed": []}))
    write_files(tmp_path, "_committed_2", content=json.dumps({"added": [new], "removed": [old]}))

    assert listed_names(tmp_path) == listed_names(tmp_path, "*.csv") == [new]


def test_of_a_saved_dataset_only_the_listed_shards_are_read(tmp_path):
    shard = "data-00000-of-00001.arrow"
    others = ["data-00001-of-00002.arrow", f"cache-{'a' * 16}.arrow", "dataset_info.json"]
    write_files(tmp_path, "dataset_dict.json", *(f"train/{name}" for name in [shard, *others]))
    write_files(
        tmp_path, "train/state.json", content=json.dumps({"_data_files": [{"filename": shard}]})
    )

    assert listed_names(tmp_path) == listed_names(tmp_path, "*/*.arrow") == [f"train/{shard}"]


@pytest.fixture
def delta(tmp_path):
    write_files(
        tmp_path, *(f"day=a b/{name}.parquet" for name in ("old", "kept", "new", "uncommitted"))
    )
    old, kept, new = ({"path": f"day=a%20b/{name}.parquet"} for name in ("old", "kept", "new"))
    commit(tmp_path, 0, {"commitInfo": {}}, {"add": old}, {"add": kept})
    commit(tmp_path, 1, {"add": new}, {"add": kept}, {"remove": kept}, {"remove": old})
    return tmp_path


@pytest.mark.parametrize("pattern", [".", "**/*.parquet", "day=a b"])
def test_of_a_delta_table_only_the_live_files_are_read(delta, pattern):
    assert listed_names(delta, pattern) == ["day=a b/kept.parquet", "day=a b/new.parquet"]


def test_a_delta_log_may_start_at_a_checkpoint(delta):
    (delta / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(TextmillError, match="lacks version 0"):
        listed_names(delta)

    checkpoint = pa.table({"add": [{"path": "day=a%20b/old.parquet"}, None]})
    pa.parquet.write_table(checkpoint, delta / f"_delta_log/{1:020}.checkpoint.parquet")
    commit(delta, 2, {"add": {"path": "day=a%20b/new.parquet"}})

    assert listed_names(delta) == ["day=a b/new.parquet", "day=a b/old.parquet"]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"add": {"path": "a", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "other names"),
        ({"add": {"path": "lost.parquet"}}, r"lost\.parquet is in the Delta table's log"),
    ],
)
def test_a_delta_table_that_cannot_be_read_exactly_is_refused(delta, action, message):
    commit(delta, 2, action)

    with pytest.raises(TextmillError, match=message):
        listed_names(delta)


@pytest.mark.parametrize("pattern", ["", "/*.txt"])
def test_a_bucket_itself_is_never_asked_about(tmp_path, monkeypatch, pattern):
    from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

    def info(url, real=Url._info):
        assert url.key != "texts"
        return real(url)

    write_files(tmp_path, "texts/a.txt", "texts/_SUCCESS")
    store = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    monkeypatch.setattr("textmill.schemas.storage.paths.file_system", lambda *_: store)
    monkeypatch.setattr(Url, "_info", info)

    assert [file.name for file in files_at(f"gs://texts{pattern}", [], "corpus")] == ["a.txt"]
