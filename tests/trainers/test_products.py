import pytest
import torch
import torch.nn.functional as F

from textmill.trainers.neural.transformer import onednn_linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("max_padded", [0, 3000, 10**6])
def test_onednn_gives_torchs_results_and_gradients(monkeypatch, seed, max_padded):
    monkeypatch.setattr(onednn_linear, "MAX_PADDED_NUMBERS", max_padded)
    monkeypatch.setattr(onednn_linear, "prefers_onednn", lambda: True)
    monkeypatch.setattr(onednn_linear, "MIN_MULTIPLICATIONS", 1)
    torch.manual_seed(seed)
    rows, width, out = torch.randint(16, 70, (3,)).tolist()
    leaves = [torch.randn(size, requires_grad=True) for size in ((2, rows, 2 * width), out)]
    leaves.append(torch.randn(out, 2 * width, requires_grad=True))
    step = 1 + seed % 2
    output_gradient = torch.randn(2, rows, out)

    def results(linear):
        x, bias, weight = leaves
        y = linear(x[..., ::step], weight[:, ::step], bias if seed % 3 else None).add_(1)
        return y, *torch.autograd.grad(y, leaves, output_gradient, materialize_grads=True)

    torch.testing.assert_close(
        results(onednn_linear.linear), results(F.linear), atol=1e-4, rtol=1e-4
    )
