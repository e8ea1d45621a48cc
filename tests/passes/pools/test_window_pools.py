"""Adaptive pools, and dilated max pools."""

import torch.nn.functional as F
from torch import nn

from arm_passes.passes.pools.window_pools import DecomposeAdaptivePoolPass, DecomposeDilatedMaxPoolPass
from tests.case_kinds import unbounded
from tests.corpus import HW, IMAGE, T, _layers, _one
from tests.harness import INT8, cases
from tests.passes.checks import check_alone, check_declined

TO_THREE = _layers("pool_to_three", lambda: [nn.AdaptiveAvgPool2d(3)], IMAGE, HW)
DILATED = _layers("dilated_max_pool", lambda: [nn.MaxPool2d(3, 2, 1, dilation=2)], IMAGE, HW, shift=-3.0)
MAXIMUM = _one("adaptive_maximum", lambda x: F.adaptive_max_pool2d(x.tanh(), (3, 5)), IMAGE, HW)


@cases(TO_THREE)
def test_an_adaptive_pool_alone(quick_observers, case, target):
    check_alone(DecomposeAdaptivePoolPass, case, target, trials=3)


def test_a_dilated_pool_alone():
    check_alone(
        DecomposeDilatedMaxPoolPass, _layers("", lambda: [nn.MaxPool2d(2, 1, 1, 2)], IMAGE, HW, shift=-3.0)
    )


@cases(
    _layers("to_two_rows", lambda: [nn.AdaptiveAvgPool2d((2, 4))], (1, 2, "t", 4), T),
    slow=[TO_THREE, MAXIMUM],
)
def test_an_adaptive_pool(lowered, case, target):
    lowered(DecomposeAdaptivePoolPass, case, target)


@cases(
    slow=[
        DILATED,
        _layers("maxpool_dilated", lambda: [nn.ReLU(), nn.MaxPool2d(2, 1, dilation=2)], IMAGE, HW),
        _layers(
            "maxpool_dilated_batch", lambda: [nn.MaxPool2d(2, 1, dilation=2)], ("b", 3, 8, 8), {"b": (2, 8)}
        ),
    ]
)
def test_a_dilated_pool(lowered, case, target):
    lowered(DecomposeDilatedMaxPoolPass, case, target)


def test_a_varying_number_of_windows_is_declined():
    case = _one("", lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 2, 2)), IMAGE, HW)
    check_declined("its number of windows varies", case)


def test_a_use_of_the_indices_is_declined():
    check_declined("its indices are used", _one("", lambda x: F.adaptive_max_pool2d(x, 3, True), IMAGE, HW))


def test_an_int8_window_without_a_maximum_is_declined(quick_observers):
    check_declined("its int32 sum holds windows", unbounded(lambda x: F.adaptive_avg_pool2d(x, (3, 8))), INT8)
