import numpy as np
import pytest
import torch
import torch.nn.functional as F

from textmill.trainers.neural import vocabulary_loss as module
from textmill.trainers.neural.transformer import onednn_linear


@pytest.mark.parametrize("seed", range(6))
def test_the_loss_and_its_gradients_are_those_of_torch_bit_for_bit(monkeypatch, seed):
    monkeypatch.setattr(module, "BLOCK_LOGITS", 1_000)
    # With oneDNN, the logits are a view of a padded tensor.
    uses_onednn = bool(seed % 2) and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    monkeypatch.setattr(onednn_linear, "_suits_onednn", lambda *_: uses_onednn)
    rng = np.random.default_rng(seed)
    targets, vocabulary = rng.integers(33, 70), rng.integers(50, 1_500)
    answers = rng.integers(vocabulary, size=targets)
    inputs = [
        torch.tensor(rng.normal(size=shape), dtype=torch.float32, requires_grad=True)
        for shape in [(targets, 8), (vocabulary, 8), vocabulary]
    ]

    logits = onednn_linear.linear(*inputs)
    expected = F.cross_entropy(logits, torch.from_numpy(answers), reduction="sum")
    loss = module.vocabulary_loss(onednn_linear.linear(*inputs), answers)

    assert torch.equal(loss, expected)
    gradients = (torch.autograd.grad(each / 7, inputs) for each in (loss, expected))
    assert all(map(torch.equal, *gradients))
