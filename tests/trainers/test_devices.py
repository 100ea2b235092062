"""Needs no workspace, and so neither Beam, Prefect nor Ray. `pytest -m gpu` runs the CUDA cases."""

import socket
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from networks import OBJECTIVES, Counting
from textmill.schemas import TextmillError
from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.methods.encoders import SpanBertSettings
from textmill.trainers import checkpoints
from textmill.trainers.distributed import ProcessGroup
from textmill.trainers.job import Job
from textmill.trainers.neural import loop
from textmill.trainers.neural.transformer.initialisation import initialise

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")]
APPLE = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no Apple GPU")
CUDA = pytest.param("cuda", marks=GPU)
MPS = pytest.param("mps", marks=APPLE)


def train(folder, steps=6, dropout=0.0, group=None, method="spanbert", muon=False, **compute):
    def build():
        objective = OBJECTIVES[method](dropout)
        initialise(objective)
        if muon:
            objective.uses_muon = lambda name: name.endswith(("up.weight", "down.weight"))
        return objective

    settings = SpanBertSettings(steps=steps, batch=7, micro_batch=3, warmup=2, decay=0, log_every=1)
    job = Job("m", settings, 0, {}, folder, Path(), TrainCompute(**compute))
    rows = Counting(method)
    trained, history = loop.fit(
        replace(job, process_group=group or ProcessGroup()), build, rows, rows
    )
    term = next(iter(trained.terms))
    return [value for record in history for key, value in record.items() if key.endswith(term)]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return train(tmp_path_factory.mktemp("expected"), device="cpu")


@pytest.mark.parametrize("device", ["cpu", CUDA, MPS])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "fp32", "activation_checkpointing": True}, 1e-3),
        ({"precision": "bf16"}, 2e-2),
        pytest.param({"precision": "fp32", "compile": True}, 1e-3, marks=pytest.mark.long),
    ],
    ids=["recomputed", "bf16", "compiled"],
)
def test_each_way_of_computing_gives_the_cpus_losses(
    expected, tmp_path, device, options, tolerance
):
    assert train(tmp_path, device=device, **options) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_recomputed_layers_drop_what_they_dropped_before(tmp_path, device):
    plain, recomputed = (
        train(tmp_path / str(flag), dropout=0.3, device=device, activation_checkpointing=flag)
        for flag in (False, True)
    )

    assert recomputed == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize("device", [CUDA, MPS])
def test_a_checkpoint_moves_between_devices(expected, tmp_path, device):
    for steps, on in ((2, "cpu"), (4, device), (6, "cpu")):
        losses = train(tmp_path, steps, device=on, precision="fp32")

    assert losses[-2:] == pytest.approx(expected[-2:], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("method", OBJECTIVES)
def test_every_objective_follows_its_fp32_losses_in_bf16(tmp_path, device, method):
    exact, rounded = (
        train(tmp_path / precision, method=method, device=device, precision=precision)
        for precision in ("fp32", "bf16")
    )

    assert rounded == pytest.approx(exact, rel=3e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "stacks"), [("spanbert", 1), ("t5", 1), ("ernie-gram", 2)])
def test_a_run_compiles_one_graph_for_each_width_of_layer(tmp_path, monkeypatch, method, stacks):
    graphs = []
    torch.compiler.reset()
    counting = partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)

    train(tmp_path, dropout=0.1, method=method, device="cpu", compile=True)

    assert len(graphs) == stacks


def losses_by_case(folder, **options):
    """Those of every objective, and of a run with Muon that is resumed halfway."""
    losses = {method: train(folder / method, method=method, **options) for method in OBJECTIVES}
    train(folder / "muon", steps=3, muon=True, **options)
    return losses | {"muon": train(folder / "muon", muon=True, **options)}


def one_of_two(rank, folder, device, strategy, expected):
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    meeting = (folder / "meeting").as_uri()
    dist.init_process_group(backend, meeting, timedelta(minutes=5), world_size=2, rank=rank)
    write = checkpoints._write

    def write_to_slow_disk(location, *contents):
        """The other rank must not look for the checkpoint before it is there."""
        time.sleep(2 if location.parent.name == "muon" else 0)
        write(location, *contents)

    checkpoints._write = write_to_slow_disk
    compute = {"device": device, "strategy": strategy, "precision": "fp32"}
    for case, losses in losses_by_case(folder, group=ProcessGroup(rank, 2), **compute).items():
        assert losses == pytest.approx(expected[case], rel=1e-3), case
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_ranks_give_one_ranks_losses(tmp_path, monkeypatch, device, strategy):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("this needs two GPUs")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, socket.if_indextoname(1))  # loopback
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from test_devices import one_of_two as importable

    expected = losses_by_case(tmp_path / "one", device="cpu")
    torch.multiprocessing.spawn(importable, (tmp_path, device, strategy, expected), nprocs=2)

    assert (tmp_path / "t5/step-6.safetensors").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_device_that_is_not_there_is_named(tmp_path):
    with pytest.raises(TextmillError, match="device is cuda, but torch"):
        train(tmp_path, device="cuda")
