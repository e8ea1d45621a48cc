"""Float means of dynamic tensors."""

from torch import nn

from arm_passes.passes.operators.mean import DecomposeDynamicMeanPass
from tests import harness
from tests.case_kinds import LARGE
from tests.corpus import HW, NAMED, SEQ, T, _layers, _one
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import assert_declined, check_alone, each_case, rounded

ALL = _one("mean_all", lambda x: x.mean(), SEQ, T, shift=1.0)
RANK_FIVE = _one("mean_rank_five", lambda x: x[None] - x[None].mean(1, True), (2, 3, "h", "w"), HW)


@each_case(NAMED["mean_dynamic_axis"], ALL, RANK_FIVE)
def test_alone(case):
    check_alone(DecomposeDynamicMeanPass, case)


@cases(
    slow=[
        ALL,
        RANK_FIVE,
        _one("mean_two_axes", lambda x: x.mean((2, 3), keepdim=True), (1, 2, "h", "w"), LARGE, shift=1.0),
        _layers("group_norm_image", lambda: [nn.GroupNorm(2, 4)], (1, 4, "h", "w"), HW),
    ],
    targets=[FLOAT],
)
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicMeanPass, case, target)


def test_a_mean_that_another_quantizer_quantized_is_declined():
    case = _one("", lambda x: rounded(rounded(x).mean(1)), SEQ, T)
    assert_declined("arm_passes' quantizer did not prepare", harness.export(case, case.build()), INT8)
