"""``select`` from the end of a dynamic axis, and at an index that depends on a size."""

from arm_passes.passes.corrected.select import DecomposeSelectPass
from tests.corpus import NAMED, SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_alone, each_case

MIDDLE = _one("select_middle", lambda x: x[:, x.shape[1] // 2] * 2.0, SEQ, T)


@each_case(NAMED["select_last"], NAMED["select_after_conv"])
def test_alone(case):
    check_alone(DecomposeSelectPass, case)


@cases(slow=[MIDDLE])
def test_lowered(lowered, case, target):
    lowered(DecomposeSelectPass, case, target)
