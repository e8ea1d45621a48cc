"""Pools in ceil mode whose last window overhangs the image, or stops short of its end."""

import torch.nn.functional as F

from tests.corpus import B, _one
from tests.passes.checks import FLOAT_AND_INT8, STATIC_AND_DYNAMIC, check_whole


def pools(x):
    return (
        F.avg_pool2d(x, 3, 2, 0, ceil_mode=True, divisor_override=5),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True, count_include_pad=False),
        F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
    )


@FLOAT_AND_INT8
@STATIC_AND_DYNAMIC
def test_a_fixed_image(executor, target, static):
    check_whole(executor, _one("", pools, ("b", 2, 8, 10), B, shift=0.7), target, static)
