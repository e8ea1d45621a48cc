"""A change of scale across an operator that only moves values."""

import pytest
import torch

from tests import harness
from tests.corpus import One

ops = torch.ops.quantized_decomposed


def rounded(x, scale, zero_point):
    parameters = scale, zero_point, -128, 127, torch.int8
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *parameters), *parameters)


@pytest.mark.parametrize(
    "shapes", [None, ({0: torch.export.Dim("n", min=2, max=9)},)], ids=["static", "dynamic"]
)
def test_the_scale_changes(executor, shapes):
    x, module = torch.randn(5, 4), One(lambda x: rounded(rounded(x, 0.02, 3).movedim(1, 0), 0.05, -20))
    lowering = harness.lower(torch.export.export(module, (x,), dynamic_shapes=shapes), harness.INT8)
    assert len(lowering.delegates) == 1
    torch.testing.assert_close(executor.run(lowering.program, [x]), [module(x)], atol=0.051, rtol=0)
