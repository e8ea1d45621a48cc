"""Casts truncate, and rounded divisions are exact at whole numbers."""

import torch

from arm_passes.passes.numerics.rounding import RoundLikeTorchPass
from tests.corpus import SEQ, T, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import check_alone, each_case

CAST_TO_INT8 = _one("cast_truncates", lambda x: (x * 4.0).to(torch.int8), SEQ, T)
WHOLE = _one("whole_quotients", lambda x: (x.round() * 41.0) // 41.0 + (x.round() * 47.0) % 47.0, SEQ, T)


@each_case(
    CAST_TO_INT8, WHOLE, _one("truncated", lambda x: torch.div(x * 9, -1.5, rounding_mode="trunc"), SEQ, T)
)
def test_alone(case):
    check_alone(RoundLikeTorchPass, case)


@cases(CAST_TO_INT8, slow=[WHOLE], targets=[FLOAT])
def test_lowered(lowered, case, target):
    lowered(RoundLikeTorchPass, case, target)
