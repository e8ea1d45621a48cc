"""Sizes that export assumes something of, such as that no inner axis is 1. The runtime checks none of it."""

import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

from arm_passes import CpuFallbackWarning
from arm_passes.symbolic.declared import shape_env_of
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


def test_a_size_that_a_guard_pins(executor):
    """At this example the slice takes the whole axis, and export's check of its strides assumes so."""
    module = One(lambda x, conv: conv(x).roll(2, 1)[:, :, -3:], nn.Conv1d(3, 6, 2, 5, 1))
    sizes = ({0: Dim.DYNAMIC(max=5), 2: Dim.DYNAMIC(min=7, max=20)},)
    program = torch.export.export(module, (torch.randn(3, 3, 14),), dynamic_shapes=sizes)
    lowering = harness.lower(program, harness.FLOAT)
    assert lowering.cpu_targets == []
    for length in (11, 20):
        harness.assert_matches(executor, lowering, program, module, (torch.randn(2, 3, length),))
