"""Transposed convolutions that are grouped, or one-dimensional."""

from torch import nn

from arm_passes.passes.operators.transposed_conv import (
    SplitTransposedConvPass,
    TransposedConvAsTwoDimensionalPass,
)
from tests.corpus import HW, T, _layers
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_alone, check_prepared

GROUPED = _layers(
    "grouped_transposed", lambda: [nn.ConvTranspose2d(4, 6, 3, 2, groups=2)], (1, 4, "h", "w"), HW
)
ONE_AXIS = _layers("conv_transposed_1d", lambda: [nn.ConvTranspose1d(3, 2, 4, 2, 1)], (1, 3, "t"), T)
FILTER_BANK = _layers(
    "analysis_synthesis",
    lambda: [nn.Conv1d(1, 6, 8, 4), nn.ConvTranspose1d(6, 1, 8, 4)],
    (1, 1, "t"),
    {"t": (16, 60)},
    shift=1.0,
)


def test_one_axis_alone():
    check_alone(TransposedConvAsTwoDimensionalPass, ONE_AXIS)


def test_before_quantization(quick_observers):
    check_prepared(SplitTransposedConvPass, GROUPED)


@cases(ONE_AXIS, slow=[FILTER_BANK], targets=[FLOAT])
def test_in_float(lowered, case, target):
    lowered(TransposedConvAsTwoDimensionalPass, case, target)


@cases(slow=[GROUPED, ONE_AXIS, FILTER_BANK], targets=[INT8])
def test_in_int8(lowered, case, target):
    lowered(SplitTransposedConvPass, case, target)
