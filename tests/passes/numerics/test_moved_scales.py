"""A change of scale across an operator that only moves values."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.numerics.moved_scales import RescaleAfterMovesPass
from tests.corpus import HW, IMAGE, SEQ, T, _one
from tests.harness import INT8, cases
from tests.passes.checks import check_alone, rounded


@pytest.mark.parametrize("static", [True, False])
def test_the_scale_changes(lowered, static):
    case = _one("", lambda x: torch.cat([x.tanh().movedim(2, 0), x.permute(2, 0, 1) * 3.0]), SEQ, T)
    lowered(RescaleAfterMovesPass, case, INT8, static)


def test_alone():
    case = _one("", lambda x: rounded(rounded(x, 0.02).permute(2, 0, 1), 0.1), SEQ, T)
    check_alone(RescaleAfterMovesPass, case, INT8)


@cases(slow=[_one("negated_maximum", lambda x: -F.max_pool2d(x, 4, 1), IMAGE, HW)], targets=[INT8])
def test_a_negation(lowered, case, target):
    lowered(RescaleAfterMovesPass, case, target)
