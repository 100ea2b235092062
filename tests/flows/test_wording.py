import pytest

from textmill.flows.report.formatting import counters_line, pace
from textmill.flows.report.task_formatting import task_lines


@pytest.mark.parametrize(
    ("per_second", "expected"),
    [(1 / 300, "5.0 min each"), (0.04, "25.0 s each"), (2.5, "2.5/s"), (1234.4, "1,234/s")],
)
def test_a_slow_pace_is_shown_as_the_time_that_each_takes(per_second, expected):
    assert pace(per_second) == expected


@pytest.mark.parametrize(
    ("counter", "expected"),
    [
        ("entities", "1 entity"),
        ("aliases", "1 alias"),
        ("documents_with_entities", "1 document with entities"),
        ("training_tokens", "1 training token"),
        ("by_links", "1 by links"),
    ],
)
def test_a_count_of_one_is_singular(counter, expected):
    assert counters_line({counter: 1}) == expected


@pytest.mark.parametrize(
    ("score", "steps", "has_advice"), [(0.5, 9, True), (0.6, 9, False), (0.5, 0, False)]
)
def test_a_training_that_learned_nothing_gets_advice(score, steps, has_advice):
    scores = {"dev": {"accuracy": score}}
    metrics = scores | {
        "task": {"split": "dev", "seed": 0, "network": "bag", "steps": steps},
        "seeds": [scores | {"seconds": 1}],
        "trivial": {"dev": {"accuracy": 0.5}},
        "notes": [],
    }
    assert any("more epochs" in text for _, text in task_lines(metrics)) == has_advice
