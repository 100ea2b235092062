import pytest

from textmill.flows.wording import pace


@pytest.mark.parametrize(
    ("per_second", "told"),
    [(1 / 300, "5.0 min each"), (0.04, "25.0 s each"), (2.5, "2.5/s"), (1234.4, "1,234/s")],
)
def test_a_slow_pace_is_told_as_the_time_that_each_takes(per_second, told):
    assert pace(per_second) == told
