from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import (
    ONE_THREAD,
    build,
    examples_of,
    history,
    repeatable,
    rows,
    sentences,
    write_jsonl,
)
from textmill.flows import refresh
from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.methods.encoders import SpanBertSettings
from textmill.schemas.storage.atomic import read_json
from textmill.trainers import ShardDataset, checkpoints, methods, trials
from textmill.trainers.distributed import ProcessGroup
from textmill.trainers.encoders import spanbert
from textmill.trainers.job import Job
from textmill.trainers.neural import loading, loop
from textmill.trainers.neural.optimiser import Optimiser, learning_rate_at
from textmill.trainers.neural.parallelize import Replica
from textmill.trainers.neural.transformer.layers import Dropout
from textmill.trainers.neural.transformer.model_config import ModelConfig
from textmill.transforms.text.tokenizers.bpe import CLS, PAD, SEP
from textmill.transforms.tokens import mask_blocks


def gradient(examples, **settings):
    settings = SpanBertSettings(batch=6, clip=1e9, **settings)
    torch.manual_seed(0)
    job = Job("m", settings, 0, {}, Path(), Path(), TrainCompute(device="cpu"))
    network = Replica(spanbert.SpanBert(ModelConfig(2, 16, 2, 300, 24)), job)
    losses = loop.train_step(job, network, Optimiser(network.weights, settings), examples, 1)
    return losses, torch.cat([weight.grad.flatten() for weight in network.weights.values()])


@pytest.fixture
def steps_taken(monkeypatch):
    taken = []
    train_step = loop.train_step
    monkeypatch.setattr(loop, "train_step", lambda *a: taken.append(a[-1]) or train_step(*a))
    return taken


def same_model(a, b):
    """Only a later version has a comparison with the one before it among its metrics."""
    names = ("model.safetensors", "heads.safetensors", "history.json")
    first, second = (read_json(folder / "metrics.json") | {"refresh": None} for folder in (a, b))
    return first == second and all(repeatable(a / n) == repeatable(b / n) for n in names)


def test_the_schedule_warms_up_holds_and_decays():
    settings = SpanBertSettings(steps=10, warmup=2, decay=0.3, rate=4)

    assert [learning_rate_at(settings, step) for step in range(1, 11)] == [
        2,
        4,
        4,
        4,
        4,
        4,
        4,
        3,
        2,
        1,
    ]


def test_the_optimiser_is_clipped_adamw_without_decay_on_vectors():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = torch.nn.Linear(3, 2)
    x = torch.randn(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Optimiser(
        dict(ours.named_parameters()), SpanBertSettings(weight_decay=0.5, clip=0.7)
    )
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, 0.1, (0.9, 0.999), weight_decay=0.5)
    for _ in range(5):
        optimiser.zero_grad()
        reference.zero_grad()
        (ours(x).square().sum() + theirs(x).square().sum()).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.7)
        assert optimiser.clip(optimiser.local_norm().item()) == pytest.approx(norm.item(), rel=1e-4)
        optimiser.step(0.1)
        reference.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("uses_muon", [False, True])
def test_a_restored_optimiser_takes_the_same_steps(uses_muon):
    """The bias has a rate scale of its own, and no gradient in the first step."""
    objective = SimpleNamespace(
        uses_muon=lambda name: uses_muon and name == "weight",
        rate_scale=lambda name: 0.5 if name == "bias" else 1.0,
    )

    def new_optimiser():
        weights = dict(torch.nn.Linear(3, 2).named_parameters())
        return Optimiser(weights, SpanBertSettings(weight_decay=0.5), objective=objective)

    def take_step(optimiser, names):
        optimiser.zero_grad()
        sum(optimiser.weights[name].square().sum() for name in names).backward()
        optimiser.step(0.1)
        return {name: array.copy() for name, array in optimiser.arrays().items()}

    torch.manual_seed(0)
    original = new_optimiser()
    saved = take_step(original, ["weight"])
    restored = new_optimiser()
    restored.restore(saved)

    expected = take_step(original, ["weight", "bias"])

    np.testing.assert_equal(take_step(restored, ["weight", "bias"]), expected)
    prefixes = ("weight", "mean", "square", "steps")
    assert set(saved) == {f"{prefix}/{name}" for prefix in prefixes for name in ("weight", "bias")}
    assert (saved["steps/bias"].tolist(), expected["steps/bias"].tolist()) == ([0], [1])
    # Adam's first step is as large as the learning rate.
    moved = np.abs(expected["weight/bias"] - saved["weight/bias"])
    assert moved == pytest.approx([0.5 * 0.1] * 2, rel=1e-3)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.1)(torch.ones(100_001, 4))

    assert (out == 0).float().mean(dim=0).tolist() == pytest.approx([0.1] * 4, abs=0.004)
    assert out.mean().item() == pytest.approx(1, abs=0.003)
    assert (Dropout(0.1).eval()(out) == out).all()


@pytest.mark.parametrize("micro_batch", [1, 4])
def test_micro_batches_give_the_gradient_of_one_batch(built, micro_batch):
    examples = examples_of(built[0])
    assert len(set(np.bincount(examples.batch(range(6)).targets.row))) > 1

    losses, whole = gradient(examples)
    split_losses, split = gradient(examples, micro_batch=micro_batch)

    assert split_losses == pytest.approx(losses, rel=1e-5)
    assert (split - whole).norm() < 1e-5 * whole.norm()


def test_a_batch_with_nothing_to_score_gives_zero(built):
    batch = examples_of(built[0]).batch(range(6))
    bare = batch.blank()

    losses, gradients = gradient(SimpleNamespace(batch=lambda _: bare))

    assert (losses["mlm"], losses["sbo"], gradients.abs().sum()) == (0, 0, 0)


class Rows(list):
    def blank(self):
        return []


@pytest.mark.parametrize(("size", "workers"), [(101, 3), (2, 3), (64, 1), (97, 3)])
def test_workers_take_equal_turns_with_no_row_lost_or_doubled(size, workers):
    groups = [ProcessGroup(rank, workers) for rank in range(workers)]
    jobs = [
        Job("m", SpanBertSettings(), 0, {}, Path(), Path(), process_group=group) for group in groups
    ]

    shares = [
        list(loading.micro_batches(job, SimpleNamespace(batch=Rows), 500, size)) for job in jobs
    ]

    taken = [row for share in shares for batch in share for row in batch]
    assert taken == list(range(500, 500 + size))
    assert len(set(map(len, shares))) == 1


def test_batches_are_the_stored_rows_across_blocks(recipe, monkeypatch):
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 7 * 24)
    build(recipe, stage="masks")

    batch = examples_of(recipe).batch(range(5, 30))
    laid_out = batch.layout.ids

    for number, row in enumerate(rows(recipe, "masks")[5:30]):
        ids = [CLS, *row["tokens"], SEP]
        targets = []
        for edit in row["edits"]:
            start, end = edit["token_start"] + 1, edit["token_end"] + 1
            targets += [
                (number, at, ids[at], start, end, at - start, edit["kind"], -1)
                for at in range(start, end)
            ]
            ids[start:end] = edit["replacement"]
        assert laid_out[number].tolist() == ids + [PAD] * (laid_out.shape[1] - len(ids))
        assert list(zip(*batch.targets.where(batch.targets.row == number), strict=True)) == targets


def test_a_crash_while_saving_resumes_bit_for_bit(recipe, tmp_path, steps_taken):
    recipe |= ONE_THREAD | {"tracking": []}
    recipe["models"]["encoder"] |= {"dropout": 0.1, "checkpoint_seconds": 0, "log_every": 4}
    unbroken = build(recipe, f"workspace={tmp_path / 'unbroken'}", stage="encoder")

    def die_at_step_seven(*arguments, save=checkpoints.write_tensors):
        save(*arguments)
        if steps_taken[-1] == 7:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "write_tensors", die_at_step_seven)
        build(recipe, stage="encoder")
    steps_taken.clear()
    resumed = build(recipe, stage="encoder")

    assert steps_taken == [7, 8, 9, 10]
    assert same_model(resumed.models["encoder"], unbroken.models["encoder"])


@pytest.mark.slow
def test_raising_steps_resumes_from_before_the_decay(built, recipe, steps_taken):
    build(recipe, "models.encoder.steps=5", stage="encoder")
    steps_taken.clear()

    longer = build(recipe, stage="encoder")

    assert steps_taken == [5, 6, 7, 8, 9, 10]
    assert same_model(longer.models["encoder"], built[1].models["encoder"])


@pytest.mark.slow
def test_a_damaged_checkpoint_is_skipped(built, recipe, tmp_path):
    build(recipe, "models.encoder.steps=5", stage="encoder")
    [checkpoint] = (tmp_path / "workspace/training").rglob("step-4.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])

    assert same_model(build(recipe, stage="encoder").models["encoder"], built[1].models["encoder"])


@pytest.mark.parametrize(("name", "tag"), [("encoder", "train/sbo"), ("vectors", "train/loss")])
def test_tensorboard_has_the_history(built, name, tag):
    recipe, result = built
    [folder] = Path(recipe["workspace"], "logs/tensorboard", name).iterdir()

    events = EventAccumulator(str(folder), {"tensors": 0}).Reload().Tensors(tag)

    logged = [event.tensor_proto.float_val[0] for event in events]
    assert logged == pytest.approx(history(result, name, tag))


def test_the_dataset_has_a_splits_documents(built):
    recipe, _ = built
    expected = [row["tokens"] for row in rows(recipe, "shards") if row["split"] == "validation"]

    assert [ids.tolist() for ids in ShardDataset(recipe["workspace"], "validation")] == expected


@pytest.mark.parametrize("method", ["spanbert", "bert"])
def test_fill_gives_a_step_on_short_texts_as_many_tokens_as_it_has_room_for(
    recipe, monkeypatch, method
):
    tokens, train_step = [], loop.train_step
    monkeypatch.setattr(loop, "train_step", lambda *a: tokens.append(a[3].tokens) or train_step(*a))
    recipe["models"]["encoder"] |= {
        "method": method,
        "fill": True,
        "length": 512,
        "batch": 4,
        "steps": 3,
    }

    build(recipe, stage="encoder")

    assert tokens == pytest.approx([4 * 512] * 3, rel=0.25)


def test_fill_is_the_default_of_large_networks_unless_it_is_turned_off():
    sizes = [{"size": "base"}, {"size": "base", "batch": 8}, {"size": "small"}, {"init": "m"}]
    assert [SpanBertSettings(**keys).fill for keys in sizes] == [True, False, False, False]
    turned_off = SpanBertSettings(size="base", fill=False).model_dump(exclude_unset=True)
    assert not SpanBertSettings(**turned_off).fill


@pytest.mark.parametrize(("length", "has_effect"), [(16, False), (512, True)])
def test_fill_trains_a_model_again_only_where_it_has_an_effect(recipe, length, has_effect):
    recipe["models"]["encoder"] |= {"length": length, "batch": 4, "steps": 2}
    build(recipe, stage="encoder")

    result = build(recipe, "models.encoder.fill=true", stage="encoder")

    assert ("encoder" in result.built) == has_effect


def test_a_trial_fills_its_batches_once(recipe, monkeypatch, tmp_path):
    jobs, batches, train, train_step = [], [], methods.train, loop.train_step
    monkeypatch.setattr(methods, "train", lambda job: jobs.append(job) or train(job))
    monkeypatch.setattr(
        loop, "train_step", lambda *a: batches.append(a[0].settings.batch) or train_step(*a)
    )
    recipe["models"]["encoder"] |= {"fill": True, "length": 512, "batch": 2, "steps": 3}
    build(recipe, stage="encoder")

    trials._train(replace(jobs[0], folder=tmp_path / "trial"), 1, tmp_path / "out")

    assert len(batches) == 4 and len(set(batches)) == 1 and batches[0] > 2


def test_a_refresh_notices_a_key_that_was_taken_out(recipe, tmp_path):
    recipe["models"] = {"encoder": recipe["models"]["encoder"] | {"steps": 2, "layers": 1}}
    build(recipe)
    del recipe["models"]["encoder"]["layers"]
    recipe["corpus"]["sources"].append(str(write_jsonl(tmp_path / "more.jsonl", sentences(30, 5))))

    folder = refresh(recipe, local=True, force=True).models["encoder"]

    assert read_json(folder / "config.json")["num_hidden_layers"] == 2
