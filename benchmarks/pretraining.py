"""A tiny encoder from scratch in 10 minutes, beside `transformers.Trainer` in 50.

    python -m benchmarks.pretraining

Both have one shape, tokenizer and text. A schedule must know its length, so each gets the steps
that fit its time, at the speed of its trials. The peer's rate is chosen on the validation text, and
both are scored by `transformers` on the same words of the test text. Finished parts are kept.
"""

import argparse
import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf

from textmill.flows import run
from textmill.schemas.arrow.tables import Split
from textmill.schemas.methods.neural import SIZES
from textmill.schemas.workspace.workspace import Workspace
from textmill.transforms.text.kernels.arrays import Ragged, column, numbers
from textmill.transforms.text.masking.passages import cut_passages
from textmill.transforms.text.tokenizers.bpe import CLS, MASK, PAD, SEP

SIZE, BATCH, LENGTH = SIZES["tiny"], 32, 64
RATES, TRIAL_STEPS, WARM_UP = (2.5e-4, 5e-4, 1e-3), 1000, 200


class Passages(torch.utils.data.Dataset):
    """One split's text, already in tokens, with offsets that tell the collator our words."""

    def __init__(self, workspace: Workspace, split: Split):
        self.rows = []
        for part in workspace.manifest(workspace.record("shards").path).parts:
            shard = part.table("shard")
            tokens, starts = (Ragged.of(column(shard, name)) for name in ("tokens", "word_starts"))
            bounds, _ = cut_passages(starts, numbers(shard, "split") == split, LENGTH - 2)
            self.rows += [(tokens.values[a:b], starts.values[a:b]) for a, b, _ in bounds.T]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, list[Any]]:
        tokens, starts = self.rows[index]
        ends, spare = np.cumsum(1 + starts).tolist(), LENGTH - 2 - len(tokens)
        return {
            "input_ids": [CLS, *tokens.tolist(), SEP] + [PAD] * spare,
            "attention_mask": [1] * (LENGTH - spare) + [0] * spare,
            "offset_mapping": [(0, 0), *((end - 1, end) for end in ends)] + [(0, 0)] * (1 + spare),
            "special_tokens_mask": [1] + [0] * len(tokens) + [1] * (1 + spare),
        }


@torch.no_grad()
def score(folder: Path, passages: Passages) -> float:
    """The loss on 15% of the whole words, all under [MASK], and the same for every model."""
    model, random = hf.AutoModelForMaskedLM.from_pretrained(folder), np.random.default_rng(0)
    total = count = 0
    for first in range(0, len(passages), 64):
        rows = range(first, min(first + 64, len(passages)))
        ids = torch.tensor([passages[row]["input_ids"] for row in rows])
        hidden = torch.zeros_like(ids, dtype=torch.bool)
        for line, row in zip(hidden, rows, strict=True):
            words = np.cumsum(passages.rows[row][1])
            line[1 : 1 + len(words)] = torch.from_numpy(random.random(LENGTH)[words] < 0.15)
        logits = model(ids.masked_fill(hidden, MASK), attention_mask=ids != PAD).logits
        total += torch.nn.functional.cross_entropy(logits[hidden], ids[hidden], reduction="sum")
        count += hidden.sum()
    return float(total / count)


class Frugal(hf.BertForMaskedLM):
    """The same gradient in less time, for runs that are not timed."""

    def forward(self, input_ids: Any, attention_mask: Any, labels: Any) -> dict[str, Any]:
        states = self.bert(input_ids, attention_mask).last_hidden_state[labels >= 0]
        return {"loss": torch.nn.functional.cross_entropy(self.cls(states), labels[labels >= 0])}


def train_theirs(workspace: Workspace, kind: type, rate: float, steps: int, out: Path) -> float:
    """Gives the seconds of training. Dropout is off, as ours is: no text is seen often enough."""
    file = workspace.manifest(workspace.record("tokenizer").path).parts[0].files["tokenizer.json"]
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "mask")}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=file.path, **names)
    config = hf.BertConfig(
        vocab_size=SIZE.vocabulary,
        hidden_size=SIZE.width,
        num_hidden_layers=SIZE.layers,
        num_attention_heads=SIZE.heads,
        intermediate_size=4 * SIZE.width,
        max_position_embeddings=LENGTH,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    arguments = hf.TrainingArguments(
        str(out),
        per_device_train_batch_size=BATCH,
        learning_rate=rate,
        max_steps=steps,
        warmup_steps=max(WARM_UP, steps // 20),
        weight_decay=0.01,
        save_strategy="no",
        report_to="none",
        remove_unused_columns=False,
        use_cpu=True,
        disable_tqdm=True,
    )
    hf.set_seed(0)
    collator = hf.DataCollatorForLanguageModeling(tokenizer, whole_word_mask=True)
    model = kind(config)
    trainer = hf.Trainer(model, arguments, collator, Passages(workspace, Split.TRAIN))
    seconds = trainer.train().metrics["train_runtime"]
    model.save_pretrained(out)
    return seconds


def train_ours(recipe: dict[str, Any], steps: int, out: Path) -> float:
    """Gives the seconds from shards to a published model, with masks, validations and scores."""
    model = {"method": "roberta", "whole_words": True, "steps": steps}
    for earlier in ("training", "versions", "data/masks"):
        shutil.rmtree(Path(recipe["workspace"], earlier), ignore_errors=True)
    started = time.perf_counter()
    result = run(recipe | {"models": {"encoder": model}}, local=True)
    seconds = time.perf_counter() - started
    shutil.copytree(result.models["encoder"], out, dirs_exist_ok=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretraining", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--folder", type=Path, default=Path("runs/benchmarks/pretraining"))
    add(
        "--minutes", type=float, nargs=2, default=(10, 50), help="ours and theirs; 0 leaves one out"
    )
    add("--untimed", type=float, nargs="*", help="take the peer's steps at these rates, cheaply")
    add("--threads", type=int, default=2)
    given = parser.parse_args()
    if not given.data:
        parser.error("--data must name a folder with corpus/enwiki/*.jsonl.gz")
    sources = [str(given.data / "corpus/enwiki")]
    recipe = {
        "workspace": str(given.folder.absolute() / "workspace"),
        "corpus": {"sources": sources, "validation": 0.01, "test": 0.01},
        "tokenizer": {"size": SIZE.vocabulary},
        "compute": {"train": {"threads": given.threads, "device": "cpu"}},
    }
    run(recipe, local=True, stage="shards")
    workspace = Workspace(recipe["workspace"])
    torch.set_num_threads(given.threads)

    def kept(name: str, split: Split, train: Callable[..., float], *settings: Any) -> Any:
        out = given.folder / name
        if not (path := out / "result.json").exists():
            found = {"seconds": train(*settings, out), "steps": settings[-1]}
            path.write_text(json.dumps(found | {"loss": score(out, Passages(workspace, split))}))
        found = json.loads(path.read_text())
        took = f"{found['steps']:,} steps in {found['seconds'] / 60:.1f} min"
        print(f"{name:<28}{took:>28}   {split.label} loss {found['loss']:.3f}", flush=True)
        return found

    ours, theirs = given.minutes
    if theirs:
        peer = train_theirs, workspace, hf.BertForMaskedLM
        trials = {r: kept(f"trial-{r:g}", Split.VALIDATION, *peer, r, TRIAL_STEPS) for r in RATES}
        rate = min(trials, key=lambda rate: trials[rate]["loss"])
        steps = int(60 * theirs * TRIAL_STEPS / min(trial["seconds"] for trial in trials.values()))
        if given.untimed is None:
            kept(f"transformers-{theirs:g}", Split.TEST, *peer, rate, steps)
        for rate in given.untimed or ():
            name = f"transformers-{theirs:g}-at-{rate:g}"
            kept(name, Split.TEST, train_theirs, workspace, Frugal, rate, steps)
    if ours:
        trial = kept("trial-textmill", Split.VALIDATION, train_ours, recipe, TRIAL_STEPS)
        steps = int(60 * ours * TRIAL_STEPS / trial["seconds"])
        kept(f"textmill-{ours:g}", Split.TEST, train_ours, recipe, steps)


if __name__ == "__main__":
    main()
