"""Pads of 256 and more, wherever a dynamic graph has them."""

import pytest
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.operators.pad import RewriteDynamicPadPass
from arm_passes.passes.sizes.long_pads import SplitLongPadsPass
from tests.corpus import _layers, _one
from tests.passes.checks import FLOAT_AND_INT8, check_alone, check_whole, each_case

ROWS, TALL = ("t", 2), (1, 1, "t", 2)


@FLOAT_AND_INT8
@each_case(
    _one("to_512", lambda x: F.pad(x, (0, 0, 0, 512 - x.shape[0])).tanh(), ROWS, {"t": (2, 500)}),
    _one("both_ends", lambda x: F.pad(x, (1, 300, 300 - x.shape[0], 2), value=1.5), ROWS, {"t": (2, 300)}),
)
def test_a_long_pad(lowered, case, target):
    lowered(SplitLongPadsPass, case, target)


def _uncounted(x):
    return F.avg_pool2d(x, (600, 1), (300, 1), (299, 0), count_include_pad=False)


def _scattered(x):
    y = x.repeat(2, 1)
    y[-4::2] = x[:2] * 2
    return y


@pytest.mark.slow
@FLOAT_AND_INT8
@each_case(
    _one("running_sum", lambda x: x.cumsum(0), ROWS, {"t": (2, 600)}),
    _one("scatter", _scattered, ROWS, {"t": (4, 600)}),
    _one("long_step", lambda x: x[::400], ROWS, {"t": (802, 1700)}),
    _layers("frames", lambda: [nn.Conv1d(1, 2, 600, 300, 300)], (1, 1, "t"), {"t": (600, 1300)}, shift=1.0),
    _one("pool", lambda x: F.avg_pool2d(x, (600, 1), (300, 1), (299, 0)), TALL, {"t": (700, 1300)}, shift=3),
    _one("pool_uncounted", _uncounted, TALL, {"t": (700, 1300)}, shift=3),
)
def test_a_long_pad_that_a_pass_emits(executor, case, target):
    check_whole(executor, case, target)


def test_alone():
    case = _one("", lambda x: F.pad(x, (1, 300, 300 - x.shape[0], 2), value=1.5), ROWS, {"t": (2, 300)})
    check_alone(SplitLongPadsPass, case, before=[RewriteDynamicPadPass])
