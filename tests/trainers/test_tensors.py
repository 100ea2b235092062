import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors import safe_open

from textmill.trainers import tensors
from textmill.trainers.tensors import Reordered, read_into, write_tensors

dtypes = st.sampled_from(["f2", "f4", "f8", "i4", "i8", "u1", "?"])


@settings(max_examples=30)
@given(st.dictionaries(st.text("ab.é", min_size=1), arrays(dtypes, array_shapes(min_dims=0))))
def test_the_library_reads_what_was_written(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / "tensors"
    write_tensors(path, written, {"step": "3"})

    with safe_open(path, "np") as file:
        assert file.metadata() == {"step": "3"}
        assert sorted(file.keys()) == sorted(written)
        for name, array in written.items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


def test_rows_go_out_and_come_back_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "SLICE_VALUES", 7)
    table = np.arange(15.0).reshape(5, 3)
    back = np.zeros((5, 3))

    write_tensors(tmp_path / "t", {"t": Reordered(table, np.array([4, 2, 0, 1, 3]))}, {})
    read_into(tmp_path / "t", {"t": Reordered(back, np.arange(5))})

    assert back[:, 0].tolist() == [12, 6, 0, 3, 9]
