import torch

from tests import harness
from tests.passes.matrix import case, check_one_delegate


def test_a_quantized_fill_is_chosen_without_a_cast(executor):
    filled = case("filled", lambda x: torch.where(x > 0.5, torch.full(x.shape, -1.0, dtype=x.dtype), x))
    assert "CAST" not in check_one_delegate(executor, filled, harness.INT8, static=True).operator_counts()
