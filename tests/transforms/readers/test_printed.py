import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.transforms.text.readers.tabular.printed import parse_printed, printed_list

TEXTS = st.text("ab é日'\"\\,[]{}.\n", max_size=30)
VALUES = st.recursive(
    TEXTS | st.integers() | st.booleans() | st.none() | st.floats(-1e30, 1e30),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@given(value=st.lists(VALUES, max_size=4), printer=st.sampled_from([repr, json.dumps]))
def test_what_python_and_json_print_is_read_back(value, printer):
    assert parse_printed(printer(value)) == value


@given(
    texts=st.lists(TEXTS, max_size=12),
    dtype=st.sampled_from([object, str]),
    printer=st.sampled_from([str, repr]),
)
def test_what_numpy_prints_is_read_back(texts, dtype, printer):
    assert parse_printed(printer(np.array(texts, dtype))) == texts


def test_arrays_and_scalars_within_objects():
    answers = {
        "text": np.array(["the first of two long answers"] * 4, object),
        "start": np.arange(40, dtype=np.int32),
        "best": [np.str_("a"), np.int64(-3), np.float32(0.5)],
    }

    assert parse_printed(str(answers)) == {
        k: np.array(v, object).tolist() for k, v in answers.items()
    }
    assert parse_printed(str(np.array([[1.0, -2.5], [3.0, 4.0]]))) == [[1, -2.5], [3, 4]]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('c("Aare", "say \\"hi\\"",\n NA)', ["Aare", 'say "hi"', None]),
        ("c(1L, 2L)", [1, 2]),
        ("character(0)", []),
        ('list(text = c("a", "b"), start = 3)', {"text": ["a", "b"], "start": 3}),
        ('{Aare,"Rhine, Upper",NULL,l\'Arve}', ["Aare", "Rhine, Upper", None, "l'Arve"]),
        ('{"New York"}', ["New York"]),
        ("{GO:001,007}", ["GO:001", "007"]),
        ("{1.10,0x1F,1_0}", ["1.10", "0x1F", "1_0"]),
        ("{'a', 'b'}", ["a", "b"]),
        ("[('a', 0, 3)]", [["a", 0, 3]]),
        ("['...', 'b']", ["...", "b"]),
    ],
)
def test_what_r_and_postgres_print(cell, value):
    assert parse_printed(cell) == value


@pytest.mark.parametrize(
    "cell",
    [
        "[3H]thymidine",
        "[sic]",
        "(1)",
        "(+)",
        "(2,3",
        "c(RGDfK)",
        "['tis",
        "[...]",
        "[1] [2]",
        "(",
        7,
    ],
)
def test_text_that_only_starts_as_a_list_stays(cell):
    assert parse_printed(cell) == cell


@pytest.mark.parametrize(
    "cell",
    [
        str(np.arange(2000)),
        repr({"words": np.array(["a"] * 2000)}),
        '["a", "b", … "z"]',
        "['Aare', 'Rhi...",
        "['Aare', 'Rhine'",
        "[Aare, Rhine, ...]",
    ],
)
def test_a_shortened_print_is_refused(cell):
    with pytest.raises(ValueError, match="cut short"):
        printed_list(cell)


def test_a_column_of_lists_needs_no_quotes():
    cells = ["[Aare, Upper Rhine]", "{}", "a|b", "[M]tumour [NOS]", ["a"]]

    assert [*map(printed_list, cells)] == [["Aare", "Upper Rhine"], [], None, None, ["a"]]
