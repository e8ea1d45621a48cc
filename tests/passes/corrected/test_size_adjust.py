"""The elements that no window reads are cut off."""

import torch.nn.functional as F

from arm_passes.passes.corrected.size_adjust import SizeAdjustInputPass
from arm_passes.upstream.arm import stock_pass
from tests.corpus import NAMED, B, _one, _two
from tests.passes.checks import check_alone, check_declined


def test_alone_on_a_convolution():
    check_alone(SizeAdjustInputPass, NAMED["conv_stride2_valid"])


def test_alone_on_a_pool():
    check_alone(SizeAdjustInputPass, NAMED["maxpool_valid"], before=[stock_pass("RemoveGetItemPass")])


def test_alone_on_a_static_pool_in_ceil_mode():
    case = _one("", lambda x: F.avg_pool2d(x, 2, 3, ceil_mode=True), (1, 2, 9, 9), {})
    check_alone(SizeAdjustInputPass, case, static=True)


def test_a_dynamic_weight_is_declined():
    case = _two("", F.conv2d, (1, 3, 8, 8), ("b", 3, 3, 3), B)
    check_declined("its weight has a dynamic shape", case)
