"""Pools in ceil mode whose last window overhangs the image, or stops short of its end."""

import torch.nn.functional as F

from arm_passes.passes.pools.ceil_pool import PadCeilModePoolPass
from tests.corpus import B, _one
from tests.passes.checks import (
    TARGETS_AND_SHAPES,
    check_alone,
)


def pools(x):
    return (
        F.avg_pool2d(x, 3, 2, 0, ceil_mode=True, divisor_override=5),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True, count_include_pad=False),
        F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
    )


@TARGETS_AND_SHAPES
def test_a_fixed_image(lowered, target, static):
    lowered(PadCeilModePoolPass, _one("", pools, ("b", 2, 8, 10), B, shift=0.7), target, static)


def test_alone():
    check_alone(PadCeilModePoolPass, _one("", lambda x: pools(x)[:2], ("b", 2, 8, 10), B, shift=0.7))
