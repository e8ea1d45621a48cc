import pytest
import torch
from torch import nn

from tests.accuracy.checks import Of, prepared_operators, quantized, tokens


@pytest.mark.parametrize(
    "product",
    [
        lambda m, x: torch.addmm(m.b, x[0], m.w),
        lambda m, x: torch.addmm(x[0, :, :8], x[0], m.w),
        lambda m, x: x[..., :8] @ m.w.T,
    ],
)
def test_a_constant_matrix_becomes_a_weight(product):
    module = Of(product, w=torch.randn(16, 8), b=torch.randn(8))
    assert prepared_operators(module, tokens(1))["linear"] == 1


def test_a_scaled_product_is_left():
    module = Of(lambda m, x: torch.addmm(m.b, x[0], m.w, alpha=2), w=torch.randn(16, 8), b=torch.randn(8))
    assert not prepared_operators(module, tokens(1))["linear"]


def test_a_layer_gets_a_bias_to_correct():
    program = quantized(nn.Linear(16, 8, bias=False), [(x + 5,) for (x,) in tokens(4)])
    assert any(each.any() for each in program.state_dict.values() if each.dtype == torch.int32)
