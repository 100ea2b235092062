"""Fine-tuning a small checkpoint, beside `transformers.Trainer` with the same settings.

    python -m benchmarks.finetuning [NAME...]

The two take turns, a seed at a time. Each is timed from the examples to its test predictions, with
no start-up, and scored by the same measure. Ours also predicts dev, and publishes the model.
"""

import shutil
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers as hf

from textmill.flows import run
from textmill.flows.report.task_formatting import SCORE_LABELS, mean_and_deviation
from textmill.schemas.config.labels import LabelSettings
from textmill.trainers.tasks.heads.qa import best_span
from textmill.trainers.tasks.metrics import TASK_METRICS
from textmill.transforms.text.labelled.formats.tags import spans_of, tags_of
from textmill.transforms.text.labelled.splits import read_splits
from textmill.transforms.text.labelled.words import words_in

from .language import parser_of
from .tasks import TINY, small_squad, task_of

SETTINGS = {"rate": 3e-4, "epochs": 3, "batch": 32}
Rows = list[dict[str, Any]]


class Classify:
    measure, model = "classes", hf.AutoModelForSequenceClassification
    collator: Any = hf.DataCollatorWithPadding

    def __init__(self, train: Rows):
        self.tokenizer = hf.AutoTokenizer.from_pretrained(TINY)
        self.labels = sorted({label for example in train for label in self.labels_of(example)})

    def labels_of(self, example: dict[str, Any]) -> list[Any]:
        return [example["label"]]

    def features(self, examples: Rows) -> Rows:
        self.encoded = self.tokenizer([example["text"] for example in examples])
        return self.rows(labels=[self.labels.index(example["label"]) for example in examples])

    def predictions(self, examples: Rows, logits: Any) -> Rows:
        return [{"label": self.labels[id]} for id in logits.argmax(axis=1)]

    def rows(self, **targets: list[Any]) -> Rows:
        columns = {key: self.encoded[key] for key in self.tokenizer.model_input_names} | targets
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Tag(Classify):
    measure, model = "spans", hf.AutoModelForTokenClassification
    collator = hf.DataCollatorForTokenClassification

    def labels_of(self, example: dict[str, Any]) -> list[Any]:
        return tags_of(example)

    def features(self, examples: Rows) -> Rows:
        self.encoded = self.tokenizer([*map(words_in, examples)], is_split_into_words=True)
        labels = [[-100] * len(ids) for ids in self.encoded["input_ids"]]
        for row, example in enumerate(examples):
            for word, tag in enumerate(tags_of(example)):
                if tokens := self.encoded.word_to_tokens(row, word):
                    labels[row][tokens.start] = self.labels.index(tag)
        return self.rows(labels=labels)

    def predictions(self, examples: Rows, logits: Any) -> Rows:
        found = []
        for row, (example, ids) in enumerate(zip(examples, logits.argmax(axis=2), strict=True)):
            words = (self.encoded.word_to_tokens(row, n) for n in range(len(example["words"])))
            tags = [self.labels[ids[tokens.start]] if tokens else "O" for tokens in words]
            found.append({"spans": spans_of(tags, example["words"])})
        return found


class Qa(Classify):
    measure, model = "answers", hf.AutoModelForQuestionAnswering

    def labels_of(self, example: dict[str, Any]) -> list[Any]:
        return ["start", "end"]

    def features(self, examples: Rows) -> Rows:
        sides = [e["question"].strip() for e in examples], [e["text"] for e in examples]
        windows = {"max_length": 384, "stride": 128, "truncation": "only_second"}
        self.encoded = self.tokenizer(
            *sides, **windows, return_overflowing_tokens=True, return_offsets_mapping=True
        )
        targets = []
        for row, number in enumerate(self.encoded["overflow_to_sample_mapping"]):
            start, end = examples[number]["span"]
            ends = [self.encoded.char_to_token(row, at, 1) for at in (start, end - 1)]
            targets.append((0, 0) if None in ends else ends)
        starts, ends = map(list, zip(*targets, strict=True))
        return self.rows(start_positions=starts, end_positions=ends)

    def predictions(self, examples: Rows, logits: Any) -> Rows:
        best = [(-np.inf, "")] * len(examples)
        for row, own in enumerate(np.stack(logits, axis=2)):
            number = self.encoded["overflow_to_sample_mapping"][row]
            slots = np.flatnonzero(np.array(self.encoded.sequence_ids(row)) == 1)
            score, *ends = best_span(own[slots], 30)
            (start, _), (_, end) = (self.encoded["offset_mapping"][row][slots[at]] for at in ends)
            best[number] = max(best[number], (score, examples[number]["text"][start:end]))
        return [{"answer": answer} for _, answer in best]


PEERS = {"sst2": Classify, "wnut": Tag, "squad": Qa}


def theirs(name: str, task: dict[str, Any], seed: int, folder: Path) -> tuple[float, float]:
    splits = read_splits(
        LabelSettings(**{key: task[key] for key in ("kind", "train", "dev", "test")})
    )[0]
    hf.set_seed(seed)
    peer = PEERS[name](splits["train"])
    model = peer.model.from_pretrained(TINY, num_labels=len(peer.labels))
    arguments = hf.TrainingArguments(
        folder,
        learning_rate=task["rate"],
        num_train_epochs=task["epochs"],
        per_device_train_batch_size=task["batch"],
        per_device_eval_batch_size=32,
        warmup_steps=0.1,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        logging_strategy="no",
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
        seed=seed,
    )
    started = time.perf_counter()
    trainer = hf.Trainer(model, arguments, peer.collator(peer.tokenizer))
    trainer.train_dataset = peer.features(splits["train"])
    trainer.train()
    arguments.train_sampling_strategy = "random"  # or it would predict in another order
    logits = trainer.predict(peer.features(test := splits["test"])).predictions
    measure = TASK_METRICS[peer.measure]
    score = measure.main(measure.tally(test, peer.predictions(test, logits)))
    return score, time.perf_counter() - started


def ours(task: dict[str, Any], seed: int, folder: Path, threads: int) -> tuple[str, float, float]:
    shutil.rmtree(folder, ignore_errors=True)
    recipe = {"workspace": str(folder), "seed": seed, "compute": {"train": {"threads": threads}}}
    recipe["tasks"] = {"tuned": task | {"init": TINY, "seeds": 1}}
    for stage in ("labels", "init"):
        run(recipe, local=True, stage=stage)
    started = time.perf_counter()
    scores = run(recipe, local=True).metrics["tuned"]["test"]
    return *next(iter(scores.items())), time.perf_counter() - started


def main() -> None:
    parser = parser_of("finetuning", __doc__)
    parser.add_argument("names", nargs="*", default=[*PEERS], help=f"of {', '.join(PEERS)}")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    hf.logging.set_verbosity_error()
    torch.set_num_threads(given.threads)
    for name in given.names:
        task = task_of(name, given.data) | SETTINGS
        if name == "squad":
            task |= small_squad(given.data, given.folder) | {"epochs": 2, "batch": 16}
        rounds = [
            (
                *ours(task, seed, given.folder / "ours", given.threads),
                *theirs(name, task, seed, given.folder / "theirs"),
            )
            for seed in range(given.seeds)
        ]
        scores, *columns = map(list, zip(*rounds, strict=True))
        for who, (values, seconds) in (("textmill", columns[:2]), ("Trainer", columns[2:])):
            each = ", ".join(f"{value:.1%}" for value in values)
            label = SCORE_LABELS[scores[0]]
            told = f"{label} {mean_and_deviation(values)} ({each}) in {median(seconds):.0f} s"
            print(f"= {name}, {who}: {told}")
        ratios = np.divide(columns[3], columns[1])
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"= {name}: {np.median(ratios):.2f} ({spread}) times as fast", flush=True)


if __name__ == "__main__":
    main()
