"""A copy that vela would cut short stays on the CPU."""

import pytest
import torch

from arm_passes import CpuFallbackWarning
from patches.vela.faults import FAULTS, U55, U85, Model
from tests import streams


def test_the_reproducer(declined):
    declined("vela copies only 32768 int32 values", FAULTS["wide_copies"])


def _joined(executor, length, target):
    inputs = (torch.arange(length, dtype=torch.int32),)
    made = streams.build(Model(lambda x: (torch.cat([x, x]), x[1:].clone())), inputs, target)
    streams.assert_right(executor, made, inputs)
    return made


def test_a_long_input(executor):
    with pytest.warns(CpuFallbackWarning, match="vela copies only"):
        _joined(executor, 40_000, U55)


@pytest.mark.parametrize(("length", "target"), [(32_768, U55), (40_000, U85)])
def test_others_are_delegated(executor, length, target):
    assert _joined(executor, length, target).cpu_targets == []
