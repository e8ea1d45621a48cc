"""Quantizing a branch stores tensors in it: tables, and the constants of Arm's decompositions."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.prepare.branch_constants import LiftBranchConstantsPass
from tests import harness
from tests.passes.checks import changing
from tests.passes.matrix import case, positions


def taken(function):
    return lambda x: torch.cond(x.abs().sum() > 0, lambda x: function(x).contiguous(), torch.tanh, (x,))


def rotated(x):
    return x * positions(x)[:, None].float().cos()


def resized(x):
    return x + F.interpolate(x[None], (1, 8), mode="bicubic")[0]


def check(executor, function):
    lowering = harness.check(executor, case("", function), harness.INT8)
    # Calibration never takes the other branch.
    assert {each.operator for each in lowering.partitioner.cpu_operators} == {"cond", "aten.tanh.default"}


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: F.layer_norm(x, (8,)), id="layer_norm"),
        pytest.param(taken(rotated), id="nested_table", marks=pytest.mark.slow),
    ],
)
def test_what_is_stored_while_the_branch_is_prepared(executor, quick_observers, function):
    check(executor, taken(function))


@pytest.mark.slow
def test_what_is_stored_before_arms_passes(executor, quick_observers):
    with changing(LiftBranchConstantsPass):
        check(executor, taken(resized))


@pytest.mark.slow
def test_the_body_of_a_loop(executor, quick_observers):
    def twice(x):
        start = torch.tensor(0), x
        return torch.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, F.layer_norm(x, (8,))), start)[1]

    harness.check(executor, case("", twice), harness.INT8, static=True, delegated=None)
