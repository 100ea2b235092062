import subprocess
import sys

import pytest
import yaml

from helpers import TEXTMILL, build
from textmill.schemas import TextmillError
from textmill.schemas.config.compute import Compute


@pytest.mark.parametrize(
    ("memory", "workers"), [("100MB", 1), ("1GB", 2), ("2 GiB", 4), ("9GB", 8)]
)
def test_no_more_steps_run_at_once_than_fit_in_memory(memory, workers):
    assert Compute(memory=memory, data={"workers": 8}).local_data_workers() == workers


def test_little_memory_gives_the_same_vectors(built, recipe):
    spilled = build(recipe, "compute.memory=100MB", stage="vectors")

    ours, usual = (result.models["vectors"] / "vectors.txt" for result in (spilled, built[1]))
    assert ours.read_bytes() == usual.read_bytes()


def test_vectors_that_cannot_fit_are_refused_before_training(recipe):
    with pytest.raises(TextmillError, match=r"22 words of 4,000 .* compute\.memory"):
        build(recipe, "compute.memory=1MB", "models.vectors.dim=4000", stage="vectors")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mount namespaces")
@pytest.mark.parametrize(
    "kilobytes", [150, 3000, *(pytest.param(n, marks=pytest.mark.long) for n in (8, 400))]
)
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(
    built, recipe, tmp_path, kilobytes
):
    """The disk fills up in the first stage, in later ones, and under a model."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    (tmp_path / "workspace").mkdir()
    script = f"""
        mount -t tmpfs -o size={kilobytes}k none workspace || exit 99
        "$0" run recipe.yaml --local > full.txt 2>&1
        [ $? = 2 ] && mount -o remount,size=1g workspace && "$0" run recipe.yaml --local || exit 1
        cp workspace/models/vectors/vectors.txt workspace/models/encoder/model.safetensors .
    """

    status = subprocess.call(["unshare", "-rm", "sh", "-c", script, TEXTMILL], cwd=tmp_path)

    if status == 99:
        pytest.skip("a tmpfs cannot be mounted here")
    printed = (tmp_path / "full.txt").read_text()
    assert "no space left on the disk" in printed
    assert "Traceback" not in printed
    assert status == 0
    for model, name in (("vectors", "vectors.txt"), ("encoder", "model.safetensors")):
        assert (tmp_path / name).read_bytes() == (built[1].models[model] / name).read_bytes()
