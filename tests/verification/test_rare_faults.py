"""Faults that show at one size, one value or one call only, with default options; and two right models."""

from pathlib import Path

import pytest
import torch
from executorch.backends.arm.quantizer.arm_quantizer import get_symmetric_a16w8_quantization_config
from torch import nn

import arm_passes
from tests.corpus import One

PLANTED = Path(__file__).with_name("planted")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(PLANTED.glob("planted_*.py")), ids=lambda path: path.stem)
def test_a_planted_fault_is_found_and_blamed(path, quick_observers, tmp_path):
    target = "TOSA-1.1+INT+shape" if "int8" in path.stem else "TOSA-1.1+FP+shape"
    report = arm_passes.verify(path, target=target, reproducers=tmp_path)
    (fault,) = report.faults
    assert (fault.stage, fault.blame.pass_name) == ("numerics", "PlantedPass"), report
    assert arm_passes.verify(report.reproducer).faults[0].stage == "numerics"


def test_no_alarm_for_a_long_softmax():
    x = 5 * torch.randn(1, 300_000, generator=torch.Generator().manual_seed(0))
    assert arm_passes.verify(nn.Softmax(-1).eval(), (x,), target="TOSA-1.0+FP").ok


def test_no_alarm_for_a_residual_in_16_bits():
    model = One(lambda x, conv: ((y := conv(x)) + x, torch.max_pool2d(y, 2)), nn.Conv2d(4, 4, 3, padding=1))
    config = get_symmetric_a16w8_quantization_config()
    report = arm_passes.verify(
        model.eval(), (torch.randn(1, 4, 8, 8),), target="ethos-u55-128", quantization_config=config
    )
    assert report.ok, report
