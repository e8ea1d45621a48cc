"""Declared sizes at which an inner axis is 1. Export assumes there are none, but the runtime takes them."""

import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

from arm_passes import CpuFallbackWarning
from arm_passes.symbolic.ranges import shape_env_of
from tests import harness
from tests.corpus import One

FUNCTIONS = {
    "mean": lambda x, conv: conv(x).mean((2, 3)),
    "size_as_a_number": lambda x, conv: (y := conv(x)) * y.shape[2],
    "roll": lambda x, conv: (x.roll(3, 2), conv(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("height", [Dim.AUTO(max=16), 2 * Dim("h", min=1, max=8)], ids=["auto", "named"])
def test_they_are_right(executor, name, height):
    module = One(FUNCTIONS[name], nn.Conv2d(2, 2, 3, 4, 1))
    program = torch.export.export(module, (torch.randn(2, 2, 10, 8),), dynamic_shapes=({2: height},))
    assert any(str(each.expr).startswith("Ne(") for each in shape_env_of(program.graph_module).guards)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CpuFallbackWarning)
        lowering = harness.lower(program, harness.FLOAT)
    assert all(
        "leaves sizes out" in str(each.message) for each in caught if each.category is CpuFallbackWarning
    )
    assert lowering.cpu_targets == []
    for size in (2, 4, 6):
        harness.assert_matches(executor, lowering, program, module, (torch.randn(2, 2, size, 8),))
