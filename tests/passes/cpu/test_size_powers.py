"""A power of a size that stays on the CPU gets kernels there."""

import pytest
import torch

from arm_passes.passes.cpu.size_powers import SizePowersAsTensorsPass
from tests import harness
from tests.corpus import IMAGE, SEQ, T, _one
from tests.harness import INT8
from tests.passes.checks import changing, check_alone


def test_alone():
    case = _one("", lambda x: x + torch.full((8,), 3 * x.shape[1] ** -0.5), SEQ, T)
    check_alone(SizePowersAsTensorsPass, case)


@pytest.mark.slow
def test_lowered(executor):
    case = _one(
        "", lambda x: x.tanh() * (x.shape[2] * x.shape[3]) ** -0.5, IMAGE, {"h": (2, 300), "w": (2, 300)}
    )
    with changing(SizePowersAsTensorsPass):
        lowering = harness.check(executor, case, INT8)
    assert any("cannot compute the real number" in each.reason for each in lowering.partitioner.cpu_operators)
    assert lowering.manager.to_executorch().buffer
