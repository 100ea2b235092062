"""A pretend GPU: a torch device that computes on the CPU, and enforces the rules of CUDA.

It cannot show anything about NCCL, compiled code, memory or speed. torch cannot forget a device, so
call `install` in a process of its own, before any trainer is imported.
"""


def install():
    """From now on, every trainer chooses it."""
    import torch

    from textmill.trainers.neural import devices

    from . import autocast, kernels, tensors

    autocast.register()
    kernels.register()
    torch.Generator = tensors.Generator
    devices.choose_device = lambda compute, workers: tensors.DEVICE
