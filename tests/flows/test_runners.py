import pytest

from helpers import manifest
from servers import free_port
from textmill.flows.api import run_on_ray
from textmill.flows.observer import Observer
from textmill.schemas import TextmillError
from textmill.schemas.loading import load_recipe


def run(recipe, stage, *overrides):
    return run_on_ray(load_recipe(recipe, overrides), stage, Observer(), wait=False)


def test_a_runner_that_the_options_name_gives_the_same_bytes(built, recipe):
    recipe |= {"corpus": built[0]["corpus"], "compute": {"beam": ["--runner=DirectRunner"]}}

    stages = run(recipe, "cooccurrence").built + run(recipe, "masks").built

    assert len(stages) == 7
    for stage in stages:
        assert manifest(recipe, stage).content == manifest(built[0], stage).content


def test_a_workers_error_reaches_the_user_in_a_line(recipe, tmp_path):
    (tmp_path / "corpus.jsonl").write_text('{"text": ')
    with pytest.raises(TextmillError, match=r"^\S+corpus\.jsonl, line 1: .*remove it\.$"):
        run(recipe, "documents", "compute.beam=[--runner=DirectRunner]")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("compute.beam=[--runner=Fink]", "Unexpected pipeline runner: Fink"),
        ("compute.ray=127.0.0.1:PORT", "cannot join the cluster"),
        ("compute.ray=http://127.0.0.1:PORT", "cannot submit a job"),
    ],
)
def test_a_runner_or_cluster_that_is_not_there_is_named(recipe, override, message):
    import ray

    if "ray=127" in override and ray.is_initialized():
        pytest.skip("this process has already joined a Ray")
    with pytest.raises(TextmillError, match=message):
        run(recipe, "documents", override.replace("PORT", str(free_port())))
