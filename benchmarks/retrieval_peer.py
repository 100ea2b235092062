"""sentence-transformers' trainer, on the pairs of a workspace of `recipes/retrieval.yaml`.

    python -m benchmarks.retrieval_peer runs/retrieval-cranfield --steps 200

It prints the time of the training, and saves the model twice: as it was trained, and averaged with
the checkpoint as `contrastive` is. A retrieval task scores either folder as its `init`.
"""

import time
from pathlib import Path

import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from textmill.flows.show.rows import read_rows
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.retrieval.contrastive import START_SHARE

from .language import parser_of

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    parser = parser_of("retrieval_peer", __doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--rate", type=float, default=2e-5)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    rows = read_rows(Workspace(given.workspace), "search_pairs")
    pairs = Dataset.from_list([row for row in rows if row.pop("split") == "train"])
    model = SentenceTransformer(CHECKPOINT, device="cpu")
    start = [weight.detach().clone() for weight in model.parameters()]
    arguments = SentenceTransformerTrainingArguments(
        output_dir=str(given.folder),
        max_steps=given.steps,
        per_device_train_batch_size=32,
        learning_rate=given.rate,
        warmup_steps=given.steps // 10,
        batch_sampler="no_duplicates",
        save_strategy="no",
        report_to="none",
    )
    loss = MultipleNegativesRankingLoss(model)
    trainer = SentenceTransformerTrainer(model, arguments, train_dataset=pairs, loss=loss)

    started = time.perf_counter()
    trainer.train()
    print(f"{given.steps} steps took {(time.perf_counter() - started) / 60:.1f} minutes.")

    model.save(str(given.folder / "trained"), create_model_card=False)
    for weight, old in zip(model.parameters(), start, strict=True):
        weight.data.lerp_(old, START_SHARE)
    model.save(str(given.folder / "averaged"), create_model_card=False)


if __name__ == "__main__":
    main()
