"""Bytes are text if Python decodes them as UTF-8, and they have no NUL."""

from hypothesis import given
from hypothesis import strategies as st

from textmill.transforms.text.readers.encodings import is_text

# A cut character, a stray continuation, an overlong form, a surrogate, and one past U+10FFFF.
INVALID = [b"\xe2\x82", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
pieces = st.text(max_size=4).map(str.encode) | st.sampled_from([*INVALID, b"long ASCII " * 9])


@given(st.lists(pieces, max_size=4).map(b"".join))
def test_text_is_what_python_decodes(data):
    is_utf8 = data.decode(errors="ignore").encode() == data

    assert is_text(data) == (is_utf8 and b"\0" not in data)
