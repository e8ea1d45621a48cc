"""``full_like`` keeps its dtype, and takes its sizes from the graph."""

import torch

from arm_passes.passes.corrected.full_like import ConvertFullLikeToFullPass
from tests.corpus import NAMED, SEQ, T, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import check_alone, each_case


@each_case(NAMED["full_like"], NAMED["full_like_dtype"])
def test_alone(case):
    check_alone(ConvertFullLikeToFullPass, case)


def test_the_dtype_is_kept_in_a_static_graph():
    check_alone(ConvertFullLikeToFullPass, NAMED["full_like_dtype"], static=True)


@cases(
    slow=[_one("filled_like", lambda x: x + torch.ones_like(x).cumsum(1) / x.shape[1], SEQ, T)],
    targets=[FLOAT],
)
def test_lowered(lowered, case, target):
    lowered(ConvertFullLikeToFullPass, case, target)
