"""An intermediate result that is also returned stays an output."""

import pytest

from arm_passes.passes.ethos_u.copies.lost_outputs import KeepOutputsPass
from patches.vela.faults import FAULTS, Program, of
from tests.streams import U55, U65, U85


def test_the_reproducer(mended):
    mended(KeepOutputsPass, FAULTS["lost_outputs"])


@pytest.mark.parametrize("target", [U55, U85, pytest.param(U65, marks=pytest.mark.sweep)])
def test_a_transpose_that_is_summed_along_an_outer_axis(mended, target):
    model = of(lambda x: (y := x.permute(2, 0, 1), y.mean(1, True)))
    mended(KeepOutputsPass, Program(model, (2, 3, 2), target, 16))


@pytest.mark.parametrize("target", [U55, U85])
def test_a_result_whose_transpose_a_sum_undoes(mended, target):
    model = of(lambda x: (y := x.abs(), y.transpose(1, 2).sum(1)))
    mended(KeepOutputsPass, Program(model, (2, 3, 4), target, 16))
