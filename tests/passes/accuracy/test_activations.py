import math

import pytest
import torch

from tests.accuracy.checks import prepared_operators, tokens
from tests.corpus import One

ROOT = math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    ("formula", "fused"),
    [
        (lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * (x + 0.044715 * torch.pow(x, 3.0)))), "gelu"),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))), "gelu"),
        (lambda x: x * (1 + torch.erf(x / math.sqrt(2))) * 0.5, "gelu"),
        (lambda x: x * x.sigmoid(), "silu"),
        (lambda x: x * (1.702 * x).sigmoid(), None),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * (x + 0.045 * x**3))), None),
        (lambda x: x * x.flip(-1).sigmoid(), None),
    ],
)
def test_only_the_same_function_is_fused(formula, fused):
    operators = prepared_operators(One(formula), tokens(1))
    assert {"gelu", "silu"} & set(operators) == {fused} - {None}
    assert bool(operators["mul"]) == (fused is None)
