"""Average pools in dynamic graphs, with each way of counting the padding."""

import pytest
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.pools.avg_pool import RewriteLateAvgPoolPass
from tests.assumptions.probe import Probe, check
from tests.corpus import HW, IMAGE, NAMED, T, _layers, _one
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import changing, check_alone, check_declined, each_case

DIVISOR = _layers("avgpool_divisor", lambda: [nn.AvgPool2d(3, 2, 1, True, divisor_override=4)], IMAGE, HW)


@each_case(
    NAMED["avgpool_pad"],
    NAMED["avgpool_pad_excluded"],
    _one("floored_divisor", lambda x: F.avg_pool2d(x, 3, 2, 1, divisor_override=4), IMAGE, HW),
)
def test_alone(case):
    check_alone(RewriteLateAvgPoolPass, case)


@cases(
    slow=[
        _layers("avgpool_ceil", lambda: [nn.AvgPool2d(3, 2, 1, ceil_mode=True)], IMAGE, HW, shift=3.0),
        _layers("avgpool_ceil_valid", lambda: [nn.AvgPool2d(2, ceil_mode=True)], IMAGE, HW, shift=3.0),
        _layers(
            "avgpool_stride3", lambda: [nn.AvgPool2d(3, 3, 1, count_include_pad=False)], IMAGE, HW, shift=3.0
        ),
        _layers("avgpool_batch", lambda: [nn.AvgPool2d(3, 2, 1)], ("b", 3, 8, 8), {"b": (2, 8)}, shift=3.0),
        _layers("avgpool_1d", lambda: [nn.AvgPool1d(3, 2, 1)], (1, 3, "t"), T, shift=3.0),
        _one("pool_after_size", lambda x: F.avg_pool2d(x * x.shape[2] - x.mean(1, True), 2, 1, 1), IMAGE, HW),
    ]
)
def test_lowered(lowered, case, target):
    lowered(RewriteLateAvgPoolPass, case, target)


@cases(slow=[DIVISOR], targets=[FLOAT])
def test_a_divisor_in_float(lowered, case, target):
    lowered(RewriteLateAvgPoolPass, case, target)


def test_a_divisor_in_int8_is_declined(quick_observers):
    check_declined("divisor_override needs a fixed height", DIVISOR, INT8)


@pytest.mark.parametrize("window", [(2,), pytest.param((3, 2, 1, True, False), marks=pytest.mark.slow)])
def test_a_static_pool_of_a_quantized_function(executor, quick_observers, window):
    with changing(RewriteLateAvgPoolPass):
        check(executor, Probe(lambda x: F.avg_pool2d(x.tanh(), *window), (2, 3, 8, 9)), "int8")
