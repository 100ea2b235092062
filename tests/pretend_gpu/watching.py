"""Runs a recipe in the process that has the device, and reports on each step of its training."""

import sys
from typing import NamedTuple
from unittest.mock import patch


class Step(NamedTuple):
    model: str
    number: int
    device: str
    waits: list[str]  # the functions in which the host waited for the pretend GPU


def steps_of(recipe, stage):
    from textmill.flows import run
    from textmill.trainers.neural import loop

    waits = getattr(sys.modules.get("pretend_gpu.tensors"), "waits", [])
    train_step, steps = loop.train_step, []

    def watched_step(job, network, optimiser, examples, number):
        waits.clear()
        metrics = train_step(job, network, optimiser, examples, number)
        steps.append(Step(job.name, number, network.device.type, waits.copy()))
        return metrics

    with patch.object(loop, "train_step", watched_step):
        run(recipe, local=True, stage=stage, force=True)
    return [step for step in steps if step.model == stage]


def answer_of(folder, device, method, *arguments):
    from textmill.trainers import load

    answer = getattr(load(folder, f"{device}:0" if device != "cpu" else device), method)(*arguments)
    return answer.numpy() if hasattr(answer, "numpy") else answer
