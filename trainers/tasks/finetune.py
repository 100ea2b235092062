"""Fine-tunes once for each seed on the one loop, and publishes the best on dev."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from ...schemas.errors import Diverged, TextmillError
from ...schemas.methods.neural import NeuralSettings
from ...schemas.storage.atomic import atomic, checksum, read_json, write_json
from ...schemas.storage.paths import Location, children, on_disk, to_fill
from ...transforms.text.labelled.affixes import Affixes
from ...transforms.text.labelled.files import Example
from ...transforms.text.labelled.splits import labels_in, stored_splits
from ...transforms.text.labelled.words import words_in
from ...transforms.text.words.orthography import Orthography
from ..job import Job
from ..neural.devices import choose_device, memory_advice, seed_on
from ..neural.loop import fit
from .backbones import BackboneSource
from .files import ATTENTION, STATISTICS
from .head import Item, Setup, TaskHead
from .kinds import network_for
from .model import FineTunedModel, own_weights
from .word_backbone import common_words

FEWEST_STEPS, MOST_EPOCHS = 200, 50  # for a small set
WARMUP = 0.1  # of the steps
SORTED_BATCHES = 50

Splits = dict[str, list[Example]]


class Passes:
    """The items again and again, in batches of like sizes that come in a random order."""

    def __init__(self, items: Sequence[Item], batch: int, seed: int):
        self._items, self._batch, self._seed = items, batch, seed
        self._size, self._number, self._order = -(-len(items) // batch) * batch, -1, []

    def __len__(self) -> int:
        return self._size

    def batch(self, rows: range) -> Any:
        number, start = divmod(rows.start, self._size)
        if number != self._number:
            random = np.random.default_rng([self._seed, number])
            order = np.resize(random.permutation(len(self._items)), self._size)
            pools = np.arange(self._size) // (SORTED_BATCHES * self._batch)
            sizes = np.array([item.size for item in self._items])[order]
            batches = order[np.lexsort((sizes, pools))].reshape(-1, self._batch)
            self._number, self._order = number, random.permutation(batches).ravel().tolist()
        return [self._items[at] for at in self._order[start : start + len(rows)]]


def train(job: Job) -> None:
    torch.set_num_threads(job.threads)
    how, splits = job.settings, stored_splits(job.inputs["labels"].parts[0])
    source = BackboneSource(
        job.inputs["init"].local_files() if "init" in job.inputs else {}, how.init
    )
    network, make = network_for(how, source)
    setup = Setup(source, how, _lexicon(splits["train"], how, source, make))
    held_out = {split: own for split, own in splits.items() if split != "train"}
    with memory_advice(job.name):
        runs = [
            _run(job, seed, make, setup, splits["train"], held_out)
            for seed in range(job.seed, job.seed + how.seeds)
        ]
    best = max(runs, key=lambda run: next(iter(run["dev"].values())))

    head = make(setup).eval()
    with on_disk(job.folder / f"seed-{best['seed']}.weights") as path:
        head.load_state_dict(load_file(path), strict=False)
    model, split = FineTunedModel(head), [*held_out][-1]
    trivial = {
        s: model.measured(own, head.trivial(splits["train"], own))[0] for s, own in held_out.items()
    }
    with to_fill(job.out) as out:
        model.write(out)
        rows: Any = {s: np.array([run["rows"][s] for run in runs]) for s in held_out}
        np.savez_compressed(out / STATISTICS, **rows)
        if shown := hasattr(head, "attention_map") and head.attention_map(held_out["dev"][:200]):  # pyright: ignore
            write_json(out / ATTENTION, shown)
    about = {
        "kind": how.kind,
        "network": network,
        "measure": head.measure,
        "split": split,
        "seed": best["seed"],
        "steps": best["steps"],
        "parameters": sum(weight.numel() for weight in head.parameters()),
        "examples": {s: len(own) for s, own in splits.items()},
        "digests": {s: job.inputs["labels"].parts[0].files[s].checksum for s in held_out},
    }
    seeds = [
        {key: run[key] for key in ("seed", "seconds", "per_second", *held_out)} for run in runs
    ]
    metrics = best[split] | {s: best[s] for s in held_out} | {"seeds": seeds, "trivial": trivial}
    notes = [*job.inputs["labels"].notes, *best["notes"]]
    job.finish(metrics | {"task": about, "notes": notes}, best["history"])


def _lexicon(
    examples: list[Example], how: Any, source: BackboneSource, make: type[TaskHead]
) -> dict[str, Any]:
    lexicon: dict[str, Any] = {
        "labels": sorted({label for example in examples for label in labels_in(example)})
    }
    if how.label_format == "typing" and not lexicon["labels"]:
        raise TextmillError("No training example has a type. Check columns.labels.")
    lexicon["orthography"] = orthography = Orthography.of(how.language)
    lexicon |= make.gather(examples, how, source)
    if source.kind != "transformer" and "words" not in lexicon:
        texts = [*{e["text"]: e for e in examples}.values()]
        texts += [{"text": e[key]} for e in examples for key in ("pair", "question") if key in e]
        texts = map(Affixes.read(lexicon).divide, texts)
        words = (word for text in texts for word in words_in(text))
        lexicon["words"] = common_words(map(orthography.spell, words))
    return lexicon


def _run(
    job: Job,
    seed: int,
    make: type[TaskHead],
    setup: Setup,
    examples: list[Example],
    held_out: Splits,
) -> dict[str, Any]:
    """One that has ended is kept in the job's folder. The checkpoints there are of the next."""
    kept, weights = job.folder / f"seed-{seed}.json", job.folder / f"seed-{seed}.weights"
    if kept.exists() and (ended := _if_intact(kept, weights)):
        return ended
    started = time.perf_counter()
    turn = f"seed {seed - job.seed + 1}/{setup.settings.seeds}" if setup.settings.seeds > 1 else ""
    head, run = _fit(replace(job, seed=seed, turn=turn), make, setup, examples)
    run |= {"seed": seed, "seconds": time.perf_counter() - started, "rows": {}}
    with atomic(weights) as path:
        save_file(own_weights(head, with_transformer=True), path)
        run["checksum"] = checksum(path)
    model = FineTunedModel(head.to(choose_device(job.compute, 1)))
    for split, own in held_out.items():
        started, found = time.perf_counter(), head.predict(own)
        run["per_second"] = len(own) / (time.perf_counter() - started)
        run[split], rows = model.measured(own, found)
        run["rows"][split] = rows.tolist()
    run["notes"] = [f"{flaw}: {n:,}." for flaw, n in (head.flaws + run.pop("flaws")).items()]
    for place in (place for place in children(job.folder) if place.name.startswith("step-")):
        place.unlink(missing_ok=True)
    write_json(kept, run)
    return run


def _if_intact(record: Location, weights: Location) -> dict[str, Any] | None:
    """An older record has no checksum, and its weights are taken as they are."""
    with suppress(ValueError, FileNotFoundError):
        run, found = read_json(record), checksum(weights)
        if run.get("checksum", found) == found:
            return run
    logging.getLogger(__name__).warning("Passing over %s: it or its record is damaged", weights)
    return None


def _fit(
    job: Job, make: type[TaskHead], setup: Setup, examples: list[Example]
) -> tuple[TaskHead, dict[str, Any]]:
    how = setup.settings

    def build(lengths: tuple[int, int] = (0, 1)) -> TaskHead:
        seed_on(torch.device("cpu"), job.seed)
        (head := make(setup)).inherit()
        head.schedule(*lengths)
        return head

    if not (items := (first := build()).items(examples, True)):
        why = "".join(f" {flaw}: {count:,}." for flaw, count in first.flaws.items())
        raise TextmillError(f"{job.name}: no training example has anything to learn from.{why}")
    passes = Passes(items, batch := min(how.batch, len(items)), job.seed)
    each = len(passes) // batch
    usual = min(MOST_EPOCHS, max(first.epochs[not first.is_tuned], FEWEST_STEPS / each))
    lengths = math.ceil(each * (usual if how.epochs is None else how.epochs)), each
    steps = first.schedule(*lengths)
    settings = NeuralSettings.model_construct(
        **how.model_dump(include={"micro_batch", "checkpoint_seconds"}),
        **{"steps": steps, "batch": batch, "rate": first.rate, "log_every": max(1, steps // 50)},
        **{"warmup": (warmup := int(WARMUP * steps)), "decay": 1 - warmup / max(1, steps)},
    )
    run = {"steps": steps, "flaws": first.flaws, "history": []}
    if not steps:
        return build(), run
    del first
    try:
        head, history = fit(
            replace(job, settings=settings), partial(build, lengths), passes, Passes([], 1, 0)
        )
    except Diverged:
        raise Diverged(
            f"{job.name}: the loss became NaN or infinite, and nothing was published. Lower the "
            f"task's rate, which is {settings.rate:g}."
        ) from None
    assert isinstance(head, TaskHead)
    return head, run | {"history": history}
