"""How soon does the modern preset reach the loss of `GPT2LMHeadModel` under AdamW?

    python -m benchmarks.modern

Both are 2 x 128 and read the same batches of WikiText-2 in 4,000 subwords. Theirs trains at three
rates. Ours has its defaults, and the same schedule over fewer steps. Only the steps are timed.
"""

import time
from contextlib import nullcontext

import torch

from textmill.flows import run
from textmill.schemas.memory import retaining_freed_memory
from textmill.schemas.methods.language import GptSettings

from .gpt_steps import Ours, Theirs, job_in, stream_of
from .language import parser_of, recipe_of


def main() -> None:
    parser = parser_of("modern", __doc__)
    parser.add_argument("--steps", type=int, default=1_200, help="of theirs")
    parser.add_argument("--rates", type=float, nargs="*", default=[2e-3, 4e-3, 8e-3])
    parser.add_argument("--own-steps", type=int, nargs="*", default=[400, 600])
    given = parser.parse_args()
    recipe = recipe_of(given.data, given.folder, given.threads)
    run(
        recipe | {"models": {"m": {"method": "gpt", "steps": given.steps}}},
        local=True,
        stage="masks",
    )
    torch.set_num_threads(given.threads)
    trials = [
        (Theirs, GptSettings(steps=given.steps, rate=rate, decay=0.7)) for rate in given.rates
    ]
    for kind, settings in trials + [
        (Ours, GptSettings(steps=n, preset="modern")) for n in given.own_steps
    ]:
        torch.manual_seed(0)
        job = job_in(given.folder, settings, given.threads)
        learner = kind(job)
        examples = stream_of(job, "train")
        held_out = stream_of(job, "validation")
        started = time.perf_counter()
        with retaining_freed_memory() if kind is Ours else nullcontext():
            for number in range(1, settings.steps + 1):
                learner.step(examples, number)
        seconds, rows = time.perf_counter() - started, range(len(held_out))
        learner.model.eval()
        with torch.no_grad():
            batches = [held_out.batch(rows[at : at + 32]) for at in rows[::32]]
            loss = sum(learner.loss(batch).item() * len(batch.targets.row) for batch in batches)
        print(
            f"{'modern' if kind is Ours else 'GPT2LMHeadModel'}, rate {settings.rate:g}, "
            f"{settings.steps:,} steps: loss {loss / sum(len(b.targets.row) for b in batches):.3f} "
            f"in {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
