"""Masking and the masked-LM step, beside transformers. No start-up counts."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, shards_workspace, texts, tokenizer_json, warm_up

BATCH, LENGTH, VOCABULARY = 32, 128, 30_000
MASKED_ROWS, COLLATED_DOCUMENTS = 128_000, 400
WARM_STEPS, STEPS = 2, 10


def mask_textmill(setting: Setting, clock: Clock) -> str:
    """From shards to batches in memory, through the files that the stage writes."""
    from textmill.schemas import Masks
    from textmill.trainers.neural.examples import Examples
    from textmill.transforms import MaskSpans, Store
    from textmill.transforms.engine.pool import Pool
    from textmill.transforms.text.tokenizers.bpe import CLS, PAD, SEP
    from textmill.transforms.text.tokenizers.tokenizer import SpecialTokens

    warm_up(setting, "masks")
    shards, tokenizer = (artifact(setting, stage).parts for stage in ("shards", "tokenizer"))
    stage, masked = MaskSpans(Masks(rows=MASKED_ROWS, length=LENGTH), Store(setting.scratch)), 0
    with clock.running():
        examples = Examples(
            Pool(1).run(stage, shards, tokenizer), shards, "train", SpecialTokens(CLS, SEP, PAD)
        )
        for start in range(0, MASKED_ROWS, BATCH):
            batch = examples.batch(range(start, start + BATCH))
            clock.tokens += int(batch.layout.lengths.sum())
            masked += len(batch.targets.token)
    return f"{masked / clock.tokens:.1%} masked"


def mask_transformers(setting: Setting, clock: Clock) -> str:
    """From examples that are already tokenized and in memory."""
    from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "mask")}
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=tokenizer_json(setting), **names)
    keys, masked = ("input_ids", "offset_mapping", "special_tokens_mask"), 0
    encoded = tokenizer(
        list(islice(texts(setting), COLLATED_DOCUMENTS)),
        max_length=LENGTH,
        truncation=True,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
    )
    rows = [dict(zip(keys, row, strict=True)) for row in zip(*map(encoded.get, keys), strict=True)]
    rows = [row for row in rows if len(row["input_ids"]) == LENGTH]
    collate = DataCollatorForLanguageModeling(tokenizer, whole_word_mask=True)
    with clock.running():
        for start in range(0, len(rows), BATCH):
            labels = collate(rows[start : start + BATCH])["labels"]
            clock.tokens += labels.numel()
            masked += int((labels >= 0).sum())
    return f"{masked / clock.tokens:.1%} masked"


def _model(dropout: float) -> dict[str, Any]:
    shape = {"size": "mini", "batch": BATCH, "length": LENGTH, "steps": WARM_STEPS + STEPS}
    return {
        "method": "spanbert",
        "dropout": dropout,
        "rate": 1e-4,
        "warmup": 0,
        "decay": 0,
        **shape,
    }


def _time_steps(step: Callable[[Any, int], float], setting: Setting, clock: Clock) -> str:
    """Both contenders train on the same batches."""
    import torch

    from .steps import examples_in

    torch.set_num_threads(setting.threads)
    examples = examples_in(setting.folder / "workspace")
    losses = [step(examples, number) for number in range(1, WARM_STEPS + 1)]
    with clock.running():
        losses += [step(examples, WARM_STEPS + number) for number in range(1, STEPS + 1)]
    clock.tokens = STEPS * BATCH * LENGTH
    return f"loss {losses[0]:.2f} to {losses[-1]:.2f}"


def step_textmill(dropout: float, setting: Setting, clock: Clock) -> str:
    from textmill.schemas.memory import retaining_freed_memory, use_huge_pages
    from textmill.trainers.neural.transformer.model_config import ModelConfig

    from .steps import masked_lm_step

    use_huge_pages()  # as every run does
    step = masked_lm_step(ModelConfig(4, 256, 4, VOCABULARY, LENGTH, dropout), BATCH, device="cpu")
    with retaining_freed_memory():
        return _time_steps(step, setting, clock)


def step_transformers(dropout: float, setting: Setting, clock: Clock) -> str:
    import torch
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        max_position_embeddings=LENGTH,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    model = BertForMaskedLM(config).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(examples: Any, number: int) -> float:
        batch = examples.batch(range((number - 1) * BATCH, number * BATCH))
        ids = torch.from_numpy(batch.layout.ids)
        labels = torch.full_like(ids, -100)
        labels[batch.targets.row, batch.targets.slot] = torch.from_numpy(batch.targets.token)
        loss = model(ids, attention_mask=ids != 0, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return _time_steps(step, setting, clock)


def step_benchmark(dropout: float) -> Benchmark:
    return Benchmark(
        f"a masked-LM step of 4 x 256 on {BATCH} x {LENGTH} tokens, dropout {dropout}",
        partial(shards_workspace, stage="masks", models={"m": _model(dropout)}),
        {
            "textmill": Contender(partial(step_textmill, dropout)),
            "BertForMaskedLM": Contender(partial(step_transformers, dropout), needs="transformers"),
        },
    )


MASKS = Benchmark(
    f"masking whole words in batches of {BATCH} x {LENGTH}, on one thread",
    shards_workspace,
    {
        "textmill": Contender(mask_textmill),
        "transformers": Contender(mask_transformers, needs="transformers"),
    },
)
