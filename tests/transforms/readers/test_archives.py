import gzip
import json

import pytest
from document_files import column, pdf_of, tar_of, zip_of

FILES = {
    "a/notes.txt": "One\nTwo\n",
    "b.pdf": pdf_of(column(72, 200, "Three")),
    "c.jsonl.gz": gzip.compress(json.dumps({"id": "7", "text": "Four"}).encode()),
}
CLUTTER = {"__MACOSX/a/._notes.txt": "\0\5", "a/.git/config": "[core]", ".DS_Store": "\0"}
PACKERS = pytest.mark.parametrize(("name", "pack"), [("x.zip", zip_of), ("x.tar.gz", tar_of)])


@PACKERS
@pytest.mark.parametrize("block", [64, 1 << 20])
def test_an_archive_is_read_as_the_folder_that_it_holds(read, name, pack, block):
    path = read.folder / name

    assert read.rows(name, pack(FILES | CLUTTER), block=block) == [
        (1, f"{path}/a/notes.txt:1", "One"),
        (2, f"{path}/a/notes.txt:2", "Two"),
        (3, f"{path}/b.pdf:1", "Three"),
        (4, "7", "Four"),
    ]


@PACKERS
def test_a_broken_member_is_named_and_costs_only_itself(read, name, pack):
    documents = read.documents(name, pack({"a.docx": "junk", "b.zip": "junk", "c.txt": "Kept"}))

    assert [each.detail.split(":")[0] for each in documents[:2]] == ["a.docx, line 1", "b.zip"]
    assert documents[2].text == b"Kept"


@PACKERS
def test_no_name_leads_out_of_the_archive(read, name, pack, tmp_path):
    names = [f"{tmp_path}/absolute.txt", f"../../../../../..{tmp_path}/relative.txt"]

    assert read.texts(name, pack(dict.fromkeys(names, "Text"))) == ["Text", "Text"]
    assert not list(tmp_path.iterdir())


@PACKERS
def test_an_archive_that_is_cut_off_is_broken(read, name, pack):
    assert "cut off or damaged" in read.faults(name, pack(FILES)[:-60])


def test_a_format_is_that_of_the_members(read):
    assert read.texts("x.zip", zip_of({"part": "n,text\n1,A b\n"}), format="csv") == ["A b"]


def test_nesting_is_limited(read):
    content = zip_of({"a.tgz": tar_of({"b.zip": zip_of({"c.txt": "Deep"})})})

    assert read.texts("x.zip", content) == ["Deep"]
    assert "nested over 3 deep" in read.faults("x.zip", zip_of({"more.zip": content}))


def test_all_levels_count_against_one_limit(read):
    inner = zip_of({"a.png": b"\0" * (20 << 20)})

    faults = read.faults("x.zip", zip_of({f"{number}.zip": inner for number in range(100)}))

    assert faults.count("\n") == 3 and "500 times its size" in faults
