import pytest
import torch

from mortise_worker.runners.cuda.kernels.products import MOST_TOKENS
from mortise_worker.runners.cuda.weights import Linear


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("tokens", "height", "width", "biased"),
    [(1, 64, 1100, False), (MOST_TOKENS, 74, 40, True), (MOST_TOKENS + 1, 74, 40, True)],
)
def test_a_linear_layer_equals_torchs_in_doubles(tokens, height, width, biased, gated):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(tokens, width), torch.randn(height, width) / width**0.5, torch.randn(height)
    expected = inputs.double() @ weight.double().T + bias * biased
    if gated:
        expected = torch.nn.functional.silu(expected[:, : height // 2]) * expected[:, height // 2 :]
    torch.testing.assert_close(Linear(weight, bias if biased else None)(inputs, gated), expected.float())
