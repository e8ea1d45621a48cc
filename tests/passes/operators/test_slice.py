"""Slices whose bounds depend on a size, and slices with a step."""

import torch
from torch.export import Dim

from arm_passes.passes.operators.slice import ClampStridedSlicePass, RewriteDynamicSlicePass
from tests import harness
from tests.case_kinds import ROW, Unbounded
from tests.corpus import NAMED, SEQ, Case, One, T, Two, _one, _two
from tests.harness import cases
from tests.passes.checks import FLOAT_AND_INT8, check_alone, each_case


@FLOAT_AND_INT8
def test_the_start_is_clamped(lowered, target):
    lowered(ClampStridedSlicePass, _one("", lambda x: (x * 2)[-15::2], (8, 3), {}), target, static=True)


STEPS = _one("slice_offset_step", lambda x: x[:, 1::3] * 2.0, SEQ, {"t": (6, 24)})
LAST_ROWS = _two("last_rows", lambda x, y: torch.cat([y, x], 1).tanh()[:, -x.shape[1] :], SEQ, (2, 3, 8), T)


def test_a_start_before_the_axis_alone():
    check_alone(ClampStridedSlicePass, _one("", lambda x: x[-15::2], (8, 3), {}), static=True)


@each_case(NAMED["slice_tail"], NAMED["slice_by_size"], NAMED["slice_step"])
def test_alone(case):
    check_alone(RewriteDynamicSlicePass, case)


@cases(
    slow=[
        STEPS,
        LAST_ROWS,
        _one("slice_half", lambda x: x[:, : x.shape[1] // 2] * 2.0, SEQ, T),
        _one("second_half", lambda x: x[:, x.shape[1] // 2 :] * 2.0, (1, ("t", 2, 0), 4), T),
        Unbounded(
            "crop_to_other",
            lambda: Two(lambda x, y: x[:, : y.shape[1]] + y),
            ((1, "u", 4), ROW),
            {"t": (2, 12), "u": (2, 12)},
        ),
        _one("may_be_empty", lambda x: torch.cat([x * 2.0, x[:, 4:]], 1), SEQ, {"t": (6, 24)}),
    ]
)
def test_lowered(lowered, case, target):
    lowered(RewriteDynamicSlicePass, case, target)


class Huge(Case):
    def dynamic_shapes(self):
        return ({1: Dim("t", min=4, max=10**12)},)


@cases(slow=[Huge("huge_maximum", lambda: One(lambda x: x[:, 1:].tanh() + x[:, :-1]), (ROW,), T)])
def test_a_maximum_beyond_32_bits(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)  # No .pte can hold that maximum.
