"""``roll`` of a dynamic tensor. The pass cannot run alone: ``to_edge`` would decompose the roll."""

import torch

from arm_passes.passes.operators.roll import DecomposeDynamicRollPass
from tests.case_kinds import ROW, Unbounded
from tests.corpus import SEQ, One, T, _one
from tests.harness import FLOAT, cases

ROLLED = _one("rolled", lambda x: x.roll(2, 1) + x, SEQ, T)


@cases(ROLLED, targets=[FLOAT])
def test_a_roll(lowered, case, target):
    lowered(DecomposeDynamicRollPass, case, target)


@cases(
    slow=[
        ROLLED,
        _one("roll_static_axis", lambda x: x.roll(2, 2) * 2.0, SEQ, T),
        Unbounded(
            "rolled_past_the_minimum", lambda: One(lambda x: x.tanh().roll((3, -5), (1, 1))), (ROW,), T
        ),
        _one("flattened", lambda x: x.roll(3) * 2.0, SEQ, T),
    ],
)
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicRollPass, case, target)


@cases(
    slow=[_one("centered", lambda x: torch.fft.fftshift(x.tanh()) + torch.fft.ifftshift(x, 1), SEQ, T)],
    targets=[FLOAT],
)
def test_the_rolls_of_an_fft_shift(lowered, case, target):
    lowered(DecomposeDynamicRollPass, case, target)
