"""``addmm`` with parameters, as in GPT-2's layers, is quantized without a crash or a needless product."""

import pytest
import torch

from arm_passes import CpuFallbackWarning
from tests import harness
from tests.passes.matrix import case

pytestmark = pytest.mark.filterwarnings(f"error::{CpuFallbackWarning.__module__}.CpuFallbackWarning")


def layer(**factors):
    def function(x, linear):
        return torch.addmm(linear.bias, x, linear.weight, **factors)

    return case("addmm", function, ("t", 8), layers=lambda: [torch.nn.Linear(8, 8)])


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("factors", [{}, {"beta": 0.5, "alpha": 2}], ids=["plain", "scaled"])
def test_one_delegate(executor, quick_observers, factors, static):
    harness.check_delegated(executor, layer(**factors), harness.INT8, static)


def test_no_product_with_one(quick_observers):
    program, _, _ = harness.prepare(layer(), harness.INT8)
    assert not [node for node in program.graph.nodes if "aten.mul" in str(node.target)]
