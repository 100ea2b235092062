import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.schemas import TextmillError
from textmill.schemas.config.corpus import TableOptions
from textmill.transforms.text.readers.records import RecordFile
from textmill.transforms.text.readers.tabular.rows import TableHints

ROWS = [{"code": "#a1", "river": "Aare"}, {"code": "b2", "river": "Upper Rhine"}]
BODY = "#a1\tAare\nb2\tUpper Rhine\n"
LICENCE = '# Rivers, lakes; "canals\n#\n' * 40


def records(path, content=None, names=("code", "river"), **options):
    if content is not None:
        path.write_text(content, "utf-8")
    with RecordFile(str(path), TableOptions(**options), "the task's ") as file:
        return [record.fields for record in file.records(TableHints(names))]


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"code\triver\n{BODY}", {}),
        (f"#code\triver\n{BODY}", {}),
        (f"##format=2\n##by=us\n#code\triver\n{BODY}", {}),
        (f"{LICENCE}code\triver\n{BODY}# the end\n", {}),
        (f"{LICENCE}# Fields:\n# code\triver\n#\n{BODY}", {}),
        (f"{LICENCE}# code\triver\n#\n{BODY}", {"header": 81}),
        (f"# by Ann\tand Bob\ncode\triver\n{BODY}", {}),
        (f'% code\triver\n%old\t"row\n{BODY}%c3\tReuss\n', {"comments": "%"}),
        (f"```\ncode\triver\n{BODY}```\n", {}),
        (f"River\n\ncode\triver\n{BODY}code\triver\n", {}),
    ],
    ids=range(10),
)
def test_comments_and_commented_headers(tmp_path, content, options, delimiter):
    assert records(tmp_path / "a.txt", content.replace("\t", delimiter), **options) == ROWS


def test_a_commented_header_needs_no_known_name(tmp_path):
    assert records(tmp_path / "a.tsv", f"{LICENCE}# code\triver\n#\n{BODY}", names=()) == ROWS


@given(
    texts=st.lists(st.sampled_from(["#joy", "# Title", "## a b", "#", "plain"]), min_size=2),
    header=st.booleans(),
)
def test_a_full_row_is_never_a_comment(read, texts, header):
    content = "text\tlabel\n" * header + "".join(f"{text}\t1\n" for text in texts)

    found = records(read.folder / "a.tsv", content, names=["text"])

    assert [[*row.values()] for row in found] == [[text, "1"] for text in texts]


@pytest.mark.parametrize(
    "texts", [["#content", "a", "b"], ["#joy", "#body", "b"], ["a", "# Text", "b"]]
)
def test_a_hashtag_that_spells_a_columns_name_is_no_header(read, texts):
    content = "".join(f"{text}\tgood\n" for text in texts)

    assert read.texts("a.tsv", content, text_field=1) == texts
    assert [
        row["1"] for row in records(read.folder / "a.tsv", names=["content", "body", "text"])
    ] == texts


def test_a_corpus_keeps_hashtags_and_a_column_named_by_the_mark(read):
    assert read.texts("a.csv", "text\n# Title\n#joy\n") == ["# Title", "#joy"]
    assert read.texts("a.csv", "text,label\n#joy\n# a remark\nb,1\n") == ["#joy", "b"]
    assert read.texts("a.csv", "text,label\n# Title\nb,1\n", comments=False) == ["# Title", "b"]
    assert read.rows("a.csv", "#,text\n7,a b\n", id_field="#") == [(2, "7", "a b")]


@given(content=st.text('a#, "\n', max_size=40), block=st.integers(4, 20))
def test_comments_read_the_same_in_blocks(read, content, block):
    arguments = "a.csv", f"id,text\n{content}"

    assert read.documents(*arguments, block, comments="#") == read.documents(
        *arguments, comments="#"
    )


@pytest.mark.parametrize("write", [pa.parquet.write_table, pa.feather.write_feather])
def test_columnar_files_give_their_rows_and_metadata(tmp_path, write):
    write(pa.Table.from_pylist(ROWS, metadata={"tool": "ours"}), str(path := tmp_path / "part-0"))

    assert records(path) == ROWS
    assert RecordFile(str(path), TableOptions()).metadata[b"tool"] == b"ours"


@pytest.mark.parametrize(
    "content", [json.dumps(ROWS), "\n".join(map(json.dumps, ROWS)), json.dumps({"rows": ROWS})]
)
def test_json_gives_the_same_records(tmp_path, content):
    assert records(tmp_path / "a", content) == ROWS


def test_a_nul_byte_is_named_by_its_line(tmp_path):
    with pytest.raises(TextmillError, match=r"line 3: .* NUL"):
        records(tmp_path / "a.csv", "code,river\n1,Aare\n2,Re\0uss\n")


def test_a_fault_names_the_file_the_line_and_the_owners_key(tmp_path):
    with pytest.raises(TextmillError, match=r"a\.csv, line 3: .* 3 cells.*the task's comments"):
        records(tmp_path / "a.csv", "code,river\n1,Aare\n# a, b, c\n2,Reuss\n")
