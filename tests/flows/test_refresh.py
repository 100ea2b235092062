"""The data side of a refresh: what it takes in, and that the result equals a rebuild's."""

import gzip
import random
import shutil
from pathlib import Path

import pytest
from firms import FIRMS, firm_recipe, reports
from streams import (
    deliver,
    files_in,
    freshness,
    ids_in,
    lines_of,
    records,
    stream_recipe,
    take_in,
    unordered,
    with_the_same_ids,
)

from helpers import VECTORS, build, manifest, rows, write_jsonl
from textmill.flows import run
from textmill.schemas import TextmillError
from textmill.schemas.workspace.workspace import Workspace
from textmill.transforms.corpus import documents
from textmill.transforms.engine import sums
from textmill.transforms.words import cooccurrence

COUNTS = ("documents", "words", "cooccurrence")


@pytest.fixture
def stream(tmp_path):
    return stream_recipe(tmp_path)


@pytest.fixture
def inbox(stream):
    return Path(stream["corpus"]["sources"][0])


def count_pairs(recipe, *overrides):
    return take_in(recipe, *overrides, stage="cooccurrence")


def refreshed_ids(recipe, *overrides):
    take_in(recipe, *overrides, stage="documents")
    return ids_in(recipe)


def ids_of(*batches):
    return sorted(record["id"] for batch in batches for record in batch)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"words": {"unknown": True, "phrases": True, "phrase_score": 1}, "refresh": {"grow": True}},
    ],
    ids=["plain", "growing with phrases"],
)
def test_any_history_of_files_comes_to_a_rebuild_with_the_same_ids(
    stream, inbox, tmp_path, monkeypatch, keys
):
    monkeypatch.setattr(cooccurrence, "SMALL_LAYER_WORDS", 0)
    monkeypatch.setattr(sums, "SMALL_LAYER_BYTES", 0)
    stream |= keys
    build(stream, stage="cooccurrence")
    draw = random.Random(0)
    first = [row["word"] for row in rows(stream, "words")]
    for step, change in enumerate("new new grow new edit grow delete new".split()):
        file = draw.choice(sorted(inbox.glob("n*")) or [None])
        if change == "delete":
            file.unlink()
        elif change == "grow":
            file.write_text(file.read_text() + lines_of(records(f"more{step}", 9)))
        else:
            deliver(
                stream, file.name if change == "edit" else f"n{step}.jsonl", records(f"n{step}", 20)
            )
        count_pairs(stream)

    count_pairs(rebuilt := with_the_same_ids(stream, tmp_path / "rebuilt"))

    assert len({part.batch for part in manifest(stream, "cooccurrence").parts}) > 1
    assert [unordered(stream, s) == unordered(rebuilt, s) for s in COUNTS] == [True] * 3
    words = [row["word"] for row in rows(stream, "words")]
    assert words[: len(first)] == first
    assert ("n7" in words) == bool(keys)


@pytest.mark.slow
def test_with_every_word_appended_the_counts_are_those_of_a_fresh_workspace(stream, tmp_path):
    stream |= {"words": {"min_count": 2}, "refresh": {"grow": True}}
    deliver(stream, "rare.jsonl", [{"text": "bread zebra butter"}])
    count_pairs(stream)
    deliver(stream, "later.jsonl", [{"text": "zebra zebra anchor"}, *records("later", 30)])

    count_pairs(stream)

    build(fresh := stream | {"workspace": str(tmp_path / "fresh")}, stage="cooccurrence")
    assert {"word": "zebra", "context": "bread", "weight": 1} in rows(stream, "cooccurrence")
    assert [unordered(stream, s) == unordered(fresh, s) for s in COUNTS] == [True] * 3


@pytest.mark.slow
def test_a_new_file_leaves_the_tokenizer_and_the_old_shards_alone(stream, capsys):
    build(stream, stage="shards")
    build(stream, stage="lines")
    tokenizer, old = manifest(stream, "tokenizer").content, manifest(stream, "shards").parts[0]
    before = {file.path: Path(file.path).stat().st_mtime_ns for file in old.files.values()}
    deliver(stream, "new.jsonl", [{"text": f"bread {'quartz ' * n}"} for n in range(1, 30)])

    result = take_in(stream, stage="shards")
    take_in(stream, stage="lines")

    assert result.built == ["documents", "chunks", "shards"]
    assert manifest(stream, "tokenizer").content == tokenizer
    assert manifest(stream, "shards").parts[0].files == old.files
    assert before == {path: Path(path).stat().st_mtime_ns for path in before}
    drift = freshness(stream)["drift"]
    lengths = [
        len(r["text"].split()) for r in rows(stream, "documents")[200:] if r["split"] == "train"
    ]
    assert drift["words_outside"]["new"] == pytest.approx(1 - len(lengths) / sum(lengths))
    assert drift["tokens_per_word"]["new"] > 1.5 * drift["tokens_per_word"]["first"]
    assert "not in the vocabulary (refresh.grow): quartz" in capsys.readouterr().out


def test_with_nothing_new_nothing_is_written(stream):
    stream["models"] = {"vectors": VECTORS}
    build(stream)
    assert take_in(stream).built == []
    before = {path: path.stat().st_mtime_ns for path in files_in(stream) if path.name[0] != "."}

    assert take_in(stream).built == build(stream).built == []
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.slow
def test_run_keeps_the_ids_and_says_so_until_a_rebuild(stream, capsys):
    take_in(stream, stage="words")
    deliver(stream, "new.jsonl", [{"text": f"{n} {'quartz ' * 99}"} for n in range(30)])

    build(stream, stage="words")
    assert "ids of generation 1 are kept" in capsys.readouterr().out
    assert "quartz" not in [row["word"] for row in rows(stream, "words")]

    run(stream, local=True, stage="words", rebuild=True)
    assert rows(stream, "words")[0]["word"] == "quartz"
    generation = Workspace(stream["workspace"]).read_state().generation
    assert (generation.number, generation.kept) == (2, None)


def test_lost_ids_are_named(stream):
    take_in(stream, stage="words")
    next(Path(stream["workspace"]).glob("ids/words-*/*.arrow")).unlink()

    with pytest.raises(TextmillError, match=r"lost some of this generation's ids.*--rebuild"):
        take_in(stream, stage="words")


@pytest.mark.slow
def test_a_late_copy_gives_way_until_the_first_is_deleted(stream, inbox):
    stream["corpus"] |= {"dedup": "near", "validation": 0}
    text = " ".join(f"word{n}" for n in range(200))
    deliver(stream, "z.jsonl", [{"id": "monday", "text": text}])
    refreshed_ids(stream)
    deliver(stream, "a.jsonl", [{"id": "friday", "text": f"{text} again"}])

    assert "friday" not in refreshed_ids(stream)
    assert [(r["id"], r["twin"]) for r in rows(stream, "dropped")] == [("friday", "monday")]

    (inbox / "z.jsonl").unlink()
    assert "friday" in refreshed_ids(stream)


def test_a_later_record_replaces_the_one_with_its_id(stream, inbox):
    stream["corpus"]["id_field"] = "id"
    first = records("first", 200)
    copy = {"id": "copy", "text": first[0]["text"]}
    refreshed_ids(stream)
    deliver(stream, "b.jsonl", [copy])
    refreshed_ids(stream)
    update = [{"id": "first-0", "text": "one"}, {"id": "first-0", "text": "two"}, first[1]]
    deliver(stream, "a.jsonl", [*update, {"id": "first-2", "text": ""}])

    assert refreshed_ids(stream) == ids_of(first[:2], first[3:], [copy])
    assert {r["id"]: r["text"] for r in rows(stream, "documents")}["first-0"] == "two"
    replaced = [row for row in rows(stream, "dropped") if row["reason"] == "replaced"]
    assert [row["twin_source"][-9:] for row in replaced] == [f"a.jsonl:{n}" for n in (2, 3, 4, 2)]

    (inbox / "a.jsonl").unlink()
    assert refreshed_ids(stream) == ids_of(first)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "kept"),
    [("seed=0", 400), ("corpus.id_field=id", 200), ("corpus.replace=always", 200)],
)
def test_files_that_each_count_from_one_are_no_updates_unless_one_says_so(stream, override, kept):
    deliver(stream, "second.jsonl", records("first", 200, seed=1))

    build(stream, override, stage="documents")

    assert len(ids_in(stream)) == kept
    assert any("the same id" in note for note in manifest(stream, "documents").notes) == (
        kept > 200
    )


@pytest.mark.slow
@pytest.mark.parametrize("command", [build, take_in])
@pytest.mark.parametrize("sizes", [(40, 40), (40, 12), (9, 9)])
def test_a_guessed_id_discards_nothing_whenever_the_files_come(stream, inbox, command, sizes):
    (inbox / "first.jsonl").unlink()
    for number, size in enumerate(sizes):
        rows_of_a_table = enumerate(records(f"table{number}", size), 1)
        deliver(stream, f"{number}.jsonl", [row | {"id": id} for id, row in rows_of_a_table])
        command(stream, stage="documents")

    assert len(ids_in(stream)) == sum(sizes)


@pytest.mark.slow
def test_only_the_sources_with_an_id_field_replace_and_delete(stream, inbox, tmp_path):
    (updates := tmp_path / "updates").mkdir()
    stream["corpus"]["sources"] += [{"path": str(updates), "id_field": "id"}]
    deletions = [{"id": f"first-{n}", "text": None} for n in range(40)]
    (updates / "a.jsonl").write_text(lines_of([*records("first", 100, seed=1), *deletions]))

    assert refreshed_ids(stream) == ids_of(records("first", 200), records("first", 100)[40:])


@pytest.mark.slow
def test_files_of_one_batch_replace_in_the_order_of_their_numbers(stream):
    stream["corpus"]["id_field"] = "id"
    for number in (2, 9, 10):
        deliver(stream, f"export-{number}.jsonl", [{"id": "x", "text": f"as of {number}"}])

    refreshed_ids(stream)

    assert [row["text"] for row in rows(stream, "documents") if row["id"] == "x"] == ["as of 10"]


@pytest.mark.parametrize(
    "large",
    [
        pytest.param(1000, id="a large file", marks=pytest.mark.slow),
        pytest.param(10**9, id="a small file"),
    ],
)
def test_a_file_that_breaks_keeps_its_last_good_text(stream, inbox, monkeypatch, capsys, large):
    monkeypatch.setattr(documents, "LARGE_BYTES", large)
    first, packed, edited = records("first", 200), records("packed", 30), records("edited", 30)
    (path := inbox / "packed.jsonl.gz").write_bytes(gzip.compress(lines_of(packed).encode()))
    refreshed_ids(stream)
    path.write_bytes(gzip.compress((lines_of(edited) + "oops\n").encode()))

    assert refreshed_ids(stream) == ids_of(first, packed)
    assert "Its last good text stays." in capsys.readouterr().out
    assert take_in(stream, stage="documents").built == []

    deliver(stream, "first.jsonl", first[:150])  # which shared its partition
    assert refreshed_ids(stream, "corpus.exclude=packed-3") == ids_of(
        first[:150], packed[:3], packed[4:]
    )
    assert [row["text"] for row in rows(stream, "dropped")] == [""]

    path.write_bytes(gzip.compress(lines_of(edited).encode()))
    assert refreshed_ids(stream) == ids_of(first[:150], edited)


@pytest.mark.slow
def test_a_wiki_that_breaks_keeps_its_links(stream, inbox):
    page = "<page><title>{}</title><ns>0</ns><id>{}</id><revision><text>{}</text></revision></page>"
    pages = page.format("Oslo", 1, "It is in [[Norway]].") + page.format("Lima", 2, "In [[Peru]].")
    (inbox / "wiki.xml").write_text(f"<mediawiki>{pages}</mediawiki>")
    take_in(stream, "corpus.validation=0", stage="mentions")
    before = rows(stream, "mentions")
    (inbox / "wiki.xml").write_text("<html-less junk")

    take_in(stream, "corpus.validation=0", stage="mentions")

    assert rows(stream, "mentions") == before
    assert [row["entity"] for row in before] == ["Norway", "Peru"]


@pytest.mark.slow
def test_a_file_that_a_wrong_key_made_unreadable_is_read_once_the_key_is_mended(stream):
    refreshed_ids(stream)
    deliver(stream, "new.jsonl", new := records("new", 5))
    assert refreshed_ids(stream, "corpus.text_field=txet") == ids_of(records("first", 200))

    assert refreshed_ids(stream) == ids_of(records("first", 200), new)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "share"), [(10, 0.01), (200, 0.1), (4000, 0.1), (8000, 0.05)])
def test_by_default_a_small_corpus_holds_out_more(stream, count, share):
    """The records have about 400 bytes, and the aim is 100 kB."""
    del stream["corpus"]["validation"]
    deliver(stream, "first.jsonl", records("first", count))

    build(stream, stage="documents")

    assert manifest(stream, "documents").settings["validation"] == share
    assert build(stream, stage="documents").built == []


@pytest.mark.slow
def test_within_a_generation_no_held_out_text_moves_into_training(stream):
    def held_out():
        return {row["id"] for row in rows(stream, "documents") if row["split"] == "validation"}

    del stream["corpus"]["validation"]
    refreshed_ids(stream)
    first = held_out()
    deliver(stream, "more.jsonl", records("more", 8000))

    refreshed_ids(stream)

    assert len(first) > 10
    assert first < held_out()


def test_a_file_that_grows_is_read_line_by_line_however_it_is_cut(stream, inbox):
    listed = [record | {"text": "é " + record["text"]} for record in records("log", 6)]
    data = lines_of(listed).replace("\\u00e9", "é").replace("}\n", "}\r\n", 3).encode()
    ends = [at for at in range(len(data)) if data[at : at + 1] == b"}"]
    cuts = [ends[0] + 3, ends[1] + 1, ends[1] + 3, data.index(b"\xa9", ends[2]), ends[4] + 1]
    (inbox / "first.jsonl").unlink()

    for cut in [*cuts, len(data)]:
        (inbox / "log.jsonl").write_bytes(data[:cut])
        assert refreshed_ids(stream) == ids_of(listed[: sum(end < cut for end in ends)])
        assert freshness(stream)["backlog"]["files"] == (cut == cuts[3])

    assert [row["text"] for row in rows(stream, "documents")] == [r["text"] for r in listed]
    assert manifest(stream, "documents").counters["documents"] == 6


@pytest.mark.slow
def test_a_broken_line_that_is_added_keeps_nothing_else_out(stream, inbox):
    refreshed_ids(stream)
    with (inbox / "first.jsonl").open("a") as file:
        file.write('{"text": oops}\n' + lines_of(more := records("more", 3)))

    assert refreshed_ids(stream) == ids_of(records("first", 200), more)
    assert [(r["id"][-9:], r["reason"]) for r in rows(stream, "dropped")] == [
        ("jsonl:201", "broken")
    ]


@pytest.mark.slow
def test_a_log_that_is_rotated_or_a_folder_that_moves_brings_nothing_new(stream, inbox, tmp_path):
    log = inbox / "log.jsonl"
    expected = ids_of(records("first", 200), records("log", 4))
    for added in (lines_of(records("log", 2)), "oops\n", lines_of(records("log", 4)[2:])):
        refreshed_ids(stream)
        with log.open("a") as file:
            file.write(added)
    log.rename(inbox / "log-1.jsonl")
    log.write_text(lines_of(records("next", 1)))

    assert refreshed_ids(stream) == sorted([*expected, "next-0"])

    before = [part.batch for part in manifest(stream, "documents").parts]
    stream["corpus"]["sources"] = [str(inbox.rename(tmp_path / "moved"))]
    assert len(refreshed_ids(stream)) == 205
    assert [part.batch for part in manifest(stream, "documents").parts] == before


@pytest.mark.slow
def test_a_rebuild_that_fails_leaves_the_generation(stream, inbox):
    (inbox / "scan.pdf").write_bytes(b"%PDF-1.4")
    take_in(stream, stage="words")

    with pytest.raises(TextmillError, match=r"scan\.pdf"):
        run(stream, local=True, stage="words", rebuild=True)

    assert take_in(stream, stage="words").built == []


@pytest.mark.slow
def test_a_source_with_a_weight_may_be_empty_for_a_while(stream, tmp_path):
    (tmp_path / "other").mkdir()
    stream["corpus"]["sources"] += [{"path": str(tmp_path / "other"), "weight": 3}]
    count_pairs(stream)
    alone = sum(row["weight"] for row in rows(stream, "cooccurrence") if row["word"] == "anchor")

    write_jsonl(tmp_path / "other/new.jsonl", [f"bread butter {n}" for n in range(50)])
    count_pairs(stream)

    mixed = sum(row["weight"] for row in rows(stream, "cooccurrence") if row["word"] == "anchor")
    assert mixed == pytest.approx(alone / 4, rel=0.02)


@pytest.mark.slow
def test_bad_files_are_set_aside_and_reported_until_they_are_mended(stream, inbox, capsys):
    first, good, late = (
        records(name, n) for name, n in (("first", 200), ("good", 5), ("late", 50))
    )
    refreshed_ids(stream)
    packed = gzip.compress(lines_of(late).encode())
    (inbox / "cut.jsonl.gz").write_bytes(packed[:-50])
    (inbox / "bad.jsonl").write_text('{"text": "fine"}\n{"text": oops}\n')
    (inbox / "scan.pdf").write_bytes(b"%PDF-1.4")
    (inbox / "coming.jsonl.part").write_text(lines_of(records("coming", 2)))
    (inbox / "link").symlink_to("nowhere")
    deliver(stream, "good.jsonl", good)

    assert refreshed_ids(stream) == ids_of(first, good)
    assert capsys.readouterr().out.count("Set aside:") == 3
    aside = {Path(path).name: why for path, why in freshness(stream)["set_aside"].items()}
    assert sorted(aside) == ["bad.jsonl", "cut.jsonl.gz", "scan.pdf"]
    assert "line 2: not valid JSON" in aside["bad.jsonl"]
    assert take_in(stream, stage="documents").built == []

    (inbox / "cut.jsonl.gz").write_bytes(packed)
    assert refreshed_ids(stream) == ids_of(first, good, late)


def test_a_folder_that_has_vanished_is_no_deletion(stream, inbox, tmp_path):
    stream["corpus"]["sources"] += [str(write_jsonl(tmp_path / "own.jsonl", ["some text"]))]
    refreshed_ids(stream)
    (tmp_path / "own.jsonl").unlink()
    assert len(refreshed_ids(stream)) == 200

    shutil.rmtree(inbox)
    with pytest.raises(TextmillError, match="inbox is gone, with all its files"):
        refreshed_ids(stream)


@pytest.mark.long
def test_small_batches_come_to_share_their_files(stream, inbox, tmp_path):
    stream["corpus"]["id_field"] = "id"
    counts = []
    expected = records("first", 200)
    for number in range(36):
        expected += (new := records(f"b{number}", 3))
        again = {"id": "again", "text": f"in batch {number}"}
        with (inbox / ("log.jsonl" if number % 2 else f"{99 - number}.jsonl")).open("a") as file:
            file.write(lines_of([*new, again]))
        take_in(stream, stage="chunks")
        counts.append(len(files_in(stream)))
        assert [r["text"] for r in rows(stream, "documents") if r["id"] == "again"] == [
            again["text"]
        ]

    assert ids_in(stream) == ids_of(expected, [again])
    assert max(counts[24:]) <= 1.1 * max(counts[:12])


@pytest.mark.slow
def test_a_large_file_is_not_cut_again_once_its_blocks_are_gone(stream, monkeypatch):
    monkeypatch.setattr(documents, "LARGE_BYTES", 1000)
    refreshed_ids(stream)
    deliver(stream, "new.jsonl", [{"id": "new", "text": "new"}])
    old = manifest(stream, "documents").parts[0].files["documents"]

    assert len(refreshed_ids(stream)) == 201
    assert manifest(stream, "documents").parts[0].files["documents"] == old
    assert not [path for path in files_in(stream) if path.suffix == ".lz4"]


@pytest.mark.slow
def test_a_name_is_linked_once_it_is_added_and_the_old_ids_stay(tmp_path):
    recipe = firm_recipe(tmp_path)
    table = tmp_path / "entities.csv"
    header, first, second, *rest = table.read_text().split("\n")
    table.write_text("\n".join([header, second, *rest]))
    take_in(recipe)
    before = [row["id"] for row in rows(recipe, "entities")]
    assert FIRMS[0] not in {row["text"] for row in rows(recipe, "mentions")}

    table.write_text("\n".join([header, first, *reversed(rest)]))
    recipe["corpus"]["sources"] += [str(write_jsonl(tmp_path / "more.jsonl", reports(50, seed=1)))]
    take_in(recipe)

    assert [row["id"] for row in rows(recipe, "entities")] == [*before, "F0"]
    linked = {row["text"]: row["entity"] for row in rows(recipe, "mentions")}
    assert (linked[FIRMS[0]], linked.get(FIRMS[1]), linked[FIRMS[2]]) == ("F0", None, "F2")
    take_in(rebuilt := with_the_same_ids(recipe, tmp_path / "rebuilt"))
    assert unordered(recipe, "mentions") == unordered(rebuilt, "mentions")


@pytest.mark.slow
def test_more_text_without_links_is_the_only_text_that_is_linked(tmp_path):
    build(recipe := firm_recipe(tmp_path))
    old = manifest(recipe, "mentions").parts_with("linked")[0].files
    recipe["corpus"]["sources"] += [str(write_jsonl(tmp_path / "more.jsonl", reports(50, seed=1)))]

    take_in(recipe)

    assert [part.files == old for part in manifest(recipe, "mentions").parts_with("linked")] == [
        1,
        0,
    ]


@pytest.mark.slow
def test_a_prefix_of_a_bucket_is_followed_into_a_bucket(s3, tmp_path):
    def put(name, listed):
        (tmp_path / "upload").write_text(lines_of(listed))
        (s3 / "inbox" / name).upload(tmp_path / "upload")

    recipe = {"workspace": str(s3 / "w"), "corpus": {"sources": [str(s3 / "inbox")]}}
    recipe |= {
        "models": {"vectors": VECTORS},
        "refresh": {"keep": 1, "tolerance": 1},
        "tracking": [],
    }
    put("a.jsonl", records("a", 100))
    put("b.jsonl", records("b", 50))
    take_in(recipe)
    put("b.jsonl", edited := records("c", 50))
    put("d.jsonl", records("d", 20))
    assert freshness(recipe)["backlog"]["files"] == 2

    result = take_in(recipe)

    assert ids_in(recipe) == ids_of(records("a", 100), edited, records("d", 20))
    assert "refresh" in result.metrics["vectors"]
    best = Workspace(s3 / "w").read_state().gates["vectors"].best
    stored = {folder.name for folder in (s3 / "w/versions/vectors").iterdir()}
    assert stored == {str(best), "2", "current"}
    assert take_in(recipe).built == []


def test_a_lost_folder_is_noticed_behind_any_glob(tmp_path):
    recipe = stream_recipe(tmp_path)
    (tmp_path / "disk/2024/text/en").mkdir(parents=True)
    (tmp_path / "disk/2024/text/en/a.jsonl").write_text(lines_of(records("disk", 20)))
    recipe["corpus"]["sources"].append(str(tmp_path / "disk/*/text/en/*.jsonl"))
    take_in(recipe, stage="documents")
    shutil.rmtree(tmp_path / "disk")

    with pytest.raises(TextmillError, match="disk is gone, with all its files"):
        take_in(recipe, stage="documents")
