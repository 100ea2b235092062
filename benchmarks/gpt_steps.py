"""A training step of GPT, ours and `GPT2LMHeadModel`'s, on the same batches. No start-up counts."""

from functools import partial
from pathlib import Path
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import shards_workspace

WARM_STEPS, STEPS = 2, 8


def job_in(folder: Path, settings: Any, threads: int) -> Any:
    """With the stages that the workspace's last run made."""
    from textmill.schemas.config.compute import TrainCompute
    from textmill.schemas.workspace.workspace import Workspace
    from textmill.trainers.job import Job

    workspace, stages = Workspace(folder), ("tokenizer", "shards", "masks")
    inputs = {stage: workspace.manifest(workspace.record(stage).path) for stage in stages}
    return Job("gpt", settings, 0, inputs, Path(), Path(), TrainCompute(device="cpu"), threads)


def stream_of(job: Any, name: str) -> Any:
    from textmill.trainers.language.publishing import tokenizer_of
    from textmill.trainers.language.sequences import Sequences

    return Sequences(job, name, tokenizer_of(job), has_gaps=False)


class Ours:
    def __init__(self, job: Any):
        from textmill.trainers.language.networks.gpt import Gpt
        from textmill.trainers.language.publishing import tokenizer_of
        from textmill.trainers.neural.optimiser import Optimiser
        from textmill.trainers.neural.parallelize import Replica
        from textmill.trainers.neural.transformer.model_config import ModelConfig

        tokens, self.job = tokenizer_of(job), job
        self.model = Gpt(ModelConfig.new(job.settings, len(tokens)), tokens.id("sep"), job.settings)
        self.model.initialise()
        self.network = Replica(self.model, job)
        self.optimiser = Optimiser(self.network.weights, job.settings, None, self.model)

    def step(self, examples: Any, number: int) -> float:
        from textmill.trainers.neural.loop import train_step

        return train_step(self.job, self.network, self.optimiser, examples, number)["next"]

    def loss(self, batch: Any) -> Any:
        return self.model(batch)["next"] / len(batch.targets.token)


class Theirs:
    """With fused AdamW, and our schedule, clipping and weight decay."""

    def __init__(self, job: Any):
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel

        from textmill.trainers.hub.checkpoint import PretrainedCheckpoint
        from textmill.trainers.language.publishing import tokenizer_of
        from textmill.trainers.neural.transformer.model_config import ModelConfig

        tokens, self.settings = tokenizer_of(job), job.settings
        config = PretrainedCheckpoint.new(
            ModelConfig.new(self.settings, len(tokens)), tokens
        ).config
        self.model = GPT2LMHeadModel(GPT2Config.from_dict(config | {"use_cache": False}))
        groups = [
            {
                "params": [w for w in self.model.parameters() if w.dim() == dim],
                "weight_decay": decay,
            }
            for dim, decay in ((1, 0), (2, self.settings.weight_decay))
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=self.settings.adam[:2], fused=True)

    def step(self, examples: Any, number: int) -> float:
        import torch

        from textmill.trainers.neural.optimiser import learning_rate_at

        loss = self.loss(
            examples.batch(range((number - 1) * self.settings.batch, number * self.settings.batch))
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate_at(self.settings, number)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()

    def loss(self, batch: Any) -> Any:
        import torch

        labels = torch.full_like(ids := torch.tensor(batch.layout.ids), -100)
        labels[batch.targets.row, batch.targets.slot] = torch.from_numpy(batch.targets.token)
        return self.model(ids, labels=labels, shift_labels=labels).loss


def _model(dropout: float) -> dict[str, Any]:
    size = {"size": "mini", "batch": 32, "length": 128, "steps": WARM_STEPS + STEPS}
    return {"method": "gpt", "dropout": dropout, "warmup": 0, "decay": 0, **size}


def _time(kind: type[Ours | Theirs], model: dict[str, Any], setting: Setting, clock: Clock) -> str:
    from contextlib import nullcontext

    import torch

    from textmill.schemas.memory import retaining_freed_memory, use_huge_pages
    from textmill.schemas.methods.language import GptSettings

    if kind is Ours:
        use_huge_pages()  # as every run does
    torch.set_num_threads(setting.threads)
    job = job_in(setting.folder / "workspace", GptSettings(**model), setting.threads)
    step, examples = kind(job).step, stream_of(job, "train")
    with retaining_freed_memory() if kind is Ours else nullcontext():
        losses = [step(examples, number) for number in range(1, WARM_STEPS + 1)]
        with clock.running():
            losses += [step(examples, WARM_STEPS + number) for number in range(1, STEPS + 1)]
    clock.tokens = STEPS * job.settings.batch * job.settings.length
    return f"loss {losses[0]:.1f} to {losses[-1]:.1f}"


def step_benchmark(dropout: float, preset: str = "gpt2") -> Benchmark:
    model = _model(dropout)
    return Benchmark(
        f"a GPT step of 4 x 256 on 32 x 128 tokens, dropout {dropout}, our preset {preset}",
        partial(shards_workspace, stage="masks", models={"m": model}),
        {
            "textmill": Contender(partial(_time, Ours, model | {"preset": preset})),
            "GPT2LMHeadModel": Contender(partial(_time, Theirs, model), needs="transformers"),
        },
    )
