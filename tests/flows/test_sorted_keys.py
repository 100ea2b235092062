import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.flows.incremental import sorted_keys

keys = st.lists(st.integers(0, 2**64 - 1) | st.sampled_from([0, 2**63, 2**64 - 1]), max_size=12)


@given(st.lists(keys, max_size=5), keys, st.integers(0, 40))
def test_keys_sorted_on_the_disk_are_the_set(lists, queries, expected_count):
    expected = {key for each in lists for key in each}
    arrays = [np.array(each, np.uint64) for each in lists]
    queries += sorted(expected)[::2]

    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorted_keys, "RUN_KEYS", 5)
        found = sorted_keys.sort_on_disk(arrays, expected_count, Path(scratch))

        assert found.tolist() == sorted(expected)
        is_there = sorted_keys.contains(found, np.array(queries, np.uint64))
        assert is_there.tolist() == [key in expected for key in queries]
