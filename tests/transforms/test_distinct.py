import numpy as np
import pytest

from helpers import ragged
from textmill.transforms.text.kernels import distinct


@pytest.mark.parametrize("all_collide", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_strings_are_numbered_in_order_of_appearance(monkeypatch, seed, all_collide):
    """They differ in one byte anywhere, and the table starts too small for them."""
    monkeypatch.setattr(distinct, "_MAX_INITIAL_SLOTS", 4)
    if all_collide:
        monkeypatch.setattr(
            distinct, "_salted_hashes", lambda rows, salt: np.zeros(len(rows.lengths), np.uint32)
        )
    random = np.random.default_rng(seed)
    strings = [
        "a" * before + "ab\0"[random.integers(3)] + "a" * after
        for before, after in random.integers(0, 20, (2000, 2))
    ]

    found, ids = distinct.number_distinct(ragged(strings))

    assert found.to_pylist() == list(dict.fromkeys(strings))
    assert found.take(ids).to_pylist() == strings
