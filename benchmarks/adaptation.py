"""Writes what `recipes/adaptation-*.yaml` need: samples of NCBI Disease, and a peer.

    python -m benchmarks.adaptation [--trainer MINUTES]

The peer is the checkpoint after masked-LM training by `transformers.Trainer`, on the same abstracts
and at the same learning rate as the papers' methods in `recipes/adaptation-methods.yaml`. It gets
textmill's settings of the allocator too, without which its steps take nearly twice as long.
"""

import gzip
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from textmill.schemas.memory import retaining_freed_memory, use_huge_pages

from .language import parser_of
from .tasks import TINY

SENTENCES = 300
BATCH, LENGTH, RATE = 32, 128, 1e-3
TIMED_STEPS = 8


def write_samples(data: Path, folder: Path) -> None:
    for split in ("train", "dev"):
        path = data / f"ncbi-disease/{split}.conll.gz"
        sentences = gzip.decompress(path.read_bytes()).strip().split(b"\n\n")
        sample = random.Random(0).sample(sentences, SENTENCES)
        (folder / f"{split}-{SENTENCES}.conll").write_bytes(b"\n\n".join(sample) + b"\n")


def train_peer(data: Path, seconds: float, out: Path) -> None:
    """Some steps are timed first, since the schedule must know its length."""
    files = (gzip.decompress(path.read_bytes()) for path in sorted(data.glob("unlabelled/*.gz")))
    tokenizer = hf.AutoTokenizer.from_pretrained(TINY)
    texts = [json.loads(line)["text"] for file in files for line in file.splitlines()]
    passages = tokenizer(texts, max_length=LENGTH, truncation=True, return_overflowing_tokens=True)
    rows = [{"input_ids": ids} for ids in passages["input_ids"]]

    def train(steps: int) -> Any:
        arguments = hf.TrainingArguments(
            str(out),
            per_device_train_batch_size=BATCH,
            learning_rate=RATE,
            max_steps=steps,
            warmup_steps=steps // 10,
            weight_decay=0.01,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        model = hf.AutoModelForMaskedLM.from_pretrained(TINY)
        hf.Trainer(model, arguments, hf.DataCollatorForLanguageModeling(tokenizer), rows).train()
        return model

    started = time.perf_counter()
    train(TIMED_STEPS)
    steps = round(seconds * TIMED_STEPS / (time.perf_counter() - started))
    started = time.perf_counter()
    train(steps).save_pretrained(out)
    tokenizer.save_pretrained(out)
    print(f"Trainer took {steps:,} steps in {time.perf_counter() - started:.0f} s.")


def main() -> None:
    parser = parser_of("adaptation", __doc__)
    parser.add_argument("--trainer", type=float, metavar="MINUTES", help="also train the peer")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    data = given.data / "domains/biomed"
    given.folder.mkdir(parents=True, exist_ok=True)
    write_samples(data, given.folder)
    if given.trainer:
        use_huge_pages()
        with retaining_freed_memory():
            train_peer(data, 60 * given.trainer, given.folder / "trainer")


if __name__ == "__main__":
    main()
