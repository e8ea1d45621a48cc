"""Sizes become TOSA's shape operators."""

import torch

from arm_passes.passes.sizes.shape_operators import LowerSizesToShapesPass
from tests.case_kinds import Loose, Unbounded
from tests.corpus import BT, HW, SEQ, One, T, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import check_declined, check_declined_alone

BELOW_ZERO = _one("negative_dividend", lambda x: x[:, :1].repeat(1, (x.shape[1] - 9) // 2 + 5, 1), SEQ, T)


@cases(BELOW_ZERO, targets=[FLOAT])
def test_a_division_of_a_negative_number(lowered, case, target):
    assert lowered(LowerSizesToShapesPass, case, target).operator_counts()["DIV_FLOOR_SHAPE"] == 1


@cases(
    slow=[
        _one(
            "two_views_in_one",
            lambda x: (x * 2.0).reshape(-1, x.shape[0]).unflatten(0, (2, -1)),
            ("b", 4, "t"),
            BT,
        ),
        _one("expand_to_size", lambda x: x[:, :1].expand(-1, x.shape[1], -1) + x, SEQ, T),
        _one("repeat_by_size", lambda x: x[:, :1].repeat(1, x.shape[1], 1) + x, SEQ, T),
        _one("full_of_size", lambda x: x + torch.full((2, x.shape[1], 1), 0.5), SEQ, T),
        Unbounded(
            "halves", lambda: One(lambda x: x.tanh().unflatten(2, (2, -1))), ((1, 2, ("h", 2, 0), "w"),), HW
        ),
    ]
)
def test_lowered(lowered, case, target):
    lowered(LowerSizesToShapesPass, case, target)


def test_a_size_that_needs_a_root_is_declined():
    case = Loose(
        "", lambda: One(lambda x: x[:, :1].repeat(1, torch.sym_int(x.shape[1] ** 0.5), 1) * 2), (SEQ,), T
    )
    check_declined("shape operators cannot compute the size", case, in_dry_run=True)


def test_a_size_in_an_operand_that_must_be_constant_is_declined():
    case = _one("", lambda x: x.clamp(max=x.shape[1]), SEQ, T)
    check_declined_alone("takes no size that varies", LowerSizesToShapesPass, case)
