"""Splits of dynamic tensors."""

from arm_passes.passes.operators.split import DecomposeDynamicSplitPass
from tests.corpus import SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_alone, each_case

DYNAMIC_AXIS = _one("split_dynamic_axis", lambda x: x.split([2, x.shape[1] - 2], 1)[1] * 2.0, SEQ, T)
STATIC_AXIS = _one("split_static_axis", lambda x: sum(x.split(4, -1)), SEQ, T)


@each_case(DYNAMIC_AXIS, STATIC_AXIS)
def test_alone(case):
    check_alone(DecomposeDynamicSplitPass, case)


@cases(slow=[DYNAMIC_AXIS, STATIC_AXIS])
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicSplitPass, case, target)
