import csv
import io
import re
from datetime import date

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from textmill.schemas.config.corpus import ReadOptions
from textmill.transforms.text.readers import Reader

TEXTS = ["One, two; three.", 'She said "no" twice', "A third text"]


def table(rows, **dialect):
    csv.writer(written := io.StringIO(), **dialect).writerows(rows)
    return written.getvalue()


ROWS = [["id", "text", "year"], *([n, text, 2020 + n] for n, text in enumerate(TEXTS))]


@given(
    texts=st.lists(st.text('a ,;"\t|\né', max_size=9).map("x{}".format), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(4, 60),
)
def test_what_the_csv_module_writes_is_read_however_it_is_cut(
    read, texts, delimiter, quoting, block
):
    # Where quotes may be ordinary text, a cell with a line end and a delimiter reads two ways.
    assume(delimiter in ",;" or not any("\n" in text and delimiter in text for text in texts))
    content = table([["id", "text"], *enumerate(texts)], delimiter=delimiter, quoting=quoting)

    found = read.rows("a.csv", content, block=block)

    assert [row[1:] for row in found] == [(str(n), text) for n, text in enumerate(texts)]
    assert [row[0] for row in found] == [
        2 + n + "".join(texts[:n]).count("\n") for n in range(len(texts))
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@given(content=st.text('a1 ,;"\t\n', max_size=40), block=st.integers(4, 20))
def test_any_text_reads_the_same_in_blocks(read, name, content, block):
    content = f"id,text\n{content}"

    assert read.documents(name, content, block=block) == read.documents(name, content)


@pytest.mark.parametrize(
    "content",
    [
        table(ROWS, delimiter=";"),
        "sep=;\n" + table(ROWS, delimiter=";"),
        "Export of 2026, final\n\n" + table(ROWS),
        table([["Our reviews", "", ""], ["", "", ""], *ROWS[:2], [], *ROWS[2:], ["", "", ""]]),
        table([[" ID", "Text ", "YEAR"], *ROWS[1:]]),
        table([["Our reviews", "", ""], ["id", "Review", "year"], *ROWS[1:]]),
        table([["", *ROWS[0]], *([n, *row, ""] for n, row in enumerate(ROWS[1:]))]),
        table(ROWS[:2]) + table([ROWS[0], *ROWS[2:]]),
        table(ROWS[1:]),
        table([[row[1]] for row in ROWS]),
        "text\n" + "\n".join(TEXTS),
    ],
    ids=range(11),
)
def test_tables_as_people_save_them(read, content):
    assert read.texts("a.csv", content) == TEXTS


@pytest.mark.parametrize("header", ["sentence\tlabel\n", ""])
def test_tabs_that_a_script_joined_keep_their_quotes(read, header):
    texts = ['"It opens a quote here.', 'and closes it there"', '"Yes," she said', 'a 5" disk']

    assert read.texts("a.tsv", header + "".join(f"{text}\t1\n" for text in texts)) == texts


def test_settings_settle_what_is_unclear(read):
    content = 'a~b\n"c d"~e f\n'
    settings = {"delimiter": "~", "header": 0, "quotes": False, "text_field": 1, "id_field": 2}

    assert read.rows("a.csv", content, **settings) == [(1, "b", "a"), (2, "e f", '"c d"')]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("id,text\n1,a b\n2,c, d\n3,e f", "line 3: this row has 3 cells, and the table 2"),
        ('id,text\n1,a b\n2,"c\n3,e f', "line 3: a quote is not closed.*corpus.quotes"),
        ("id,text\n1,a b\n2\n3,e f", "line 3: there is no field 'text'"),
        ("title,abstract\nA b,C d", ".*corpus.text_field: title, abstract"),
    ],
)
def test_bad_rows_are_named(read, content, fault):
    assert re.fullmatch(f"{fault}.*", read.faults("a.csv", content))


def test_a_corpus_reads_lists_and_objects_that_were_printed_into_cells(read):
    rows = [
        ["words", "tags", "meta", "code"],
        ["['Fog' 'lifted']", "{news,sea}", "{'title': 'At sea'}", "['a']"],
        ["['Ice' 'came']", "{sport}", "{'title': 'On land'}", "a = 1"],
    ]
    content = table(rows)

    found = read.documents(
        "a.csv", content, text_field=["meta.title", "words"], where={"tags": "sea"}
    )

    assert [d.text for d in found if not d.dropped] == [b"At sea\n\nFog lifted"]
    assert read.texts("a.csv", content, text_field="code") == ["['a']", "a = 1"]
    assert "line 2: the list" in read.faults("a.csv", "id,text\n1,['a' 'b' ... 'z']\n")


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 2)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", pa.parquet.write_table),
        ("part-0", pa.parquet.write_table),
        ("a.feather", pa.feather.write_feather),
        ("a.arrow", write_stream),
    ],
)
def test_columnar_files_give_nested_fields_tokens_and_ids(read, name, write):
    columns = {
        "key": [2**62, 2, 3],
        "day": [date(2026, 1, 1)] * 3,
        "Title": pa.array(["A", None, "A"]).dictionary_encode(),
        "doc": [{"tokens": ["b", "c"]}, {"tokens": ["d"]}, None],
    }
    write(pa.table(columns), str(read.folder / name))
    reading = {"text_field": ["title", "doc.tokens"], "id_field": "key"}

    found = read.rows(name, None, block=1, where={"day": date(2026, 1, 1)}, **reading)

    assert found == [(1, str(2**62), "A\n\nb c"), (2, "2", "d"), (3, "3", "A")]
    assert "cut off or damaged" in read.faults(
        name, (read.folder / name).read_bytes()[:-60], **reading
    )


def nested(column):
    rows = pa.LargeListArray.from_arrays(range(len(column) + 1), column)
    return pa.StructArray.from_arrays([rows], ["lines"])


@pytest.mark.parametrize(
    "encode",
    [
        lambda column: column.cast(pa.string_view()),
        lambda column: column.dictionary_encode(),
        lambda column: pa.DictionaryArray.from_arrays(
            pa.array(range(len(column))), column.cast(pa.string_view())
        ),
    ],
)
@pytest.mark.parametrize(("wrap", "field"), [(lambda column: column, "a"), (nested, "a.lines")])
def test_views_and_dictionaries_do_not_grow_in_blocks(read, encode, wrap, field):
    texts = [f"This is the text of row number {n}." for n in range(5000)]
    table = pa.table({"a": wrap(encode(pa.array(texts)))})
    with pa.ipc.new_file(path := str(read.folder / "a.arrow"), table.schema) as writer:
        writer.write_table(table)

    blocks = Reader(path, ReadOptions(text_field=field)).blocks()

    assert sum(len(block.data) for block in blocks) < 2 * sum(map(len, texts))
    assert read.texts("a.arrow", None, text_field=field) == texts


def test_where_reaches_into_a_map(read):
    about = pa.array([[("lang", "en")], [("lang", "de")]], pa.map_(pa.string(), pa.string()))
    pa.parquet.write_table(pa.table({"text": ["a", "b"], "meta": about}), read.folder / "a.parquet")

    found = read.documents("a.parquet", None, where={"meta.lang": "de"})

    assert [document.text for document in found if not document.dropped] == [b"b"]
