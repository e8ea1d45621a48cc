"""The U55's sums and differences read and write the right part of a tensor."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.ethos_u.copies.u55_rescales import IsolateRescalesPass
from patches.vela.faults import FAULTS, U55, U65, Program, of

OTHERS = {
    "variance_of_five_axes": Program(of(lambda x: x[..., 2:-2, :].var(-1)), (3, 2, 6, 7, 8), U55, 16),
    "variance_over_the_batch": Program(of(lambda x: (x + 1)[..., 4:].var(0)), (2, 6, 7, 8), U55),
    "squared_sum": Program(of(lambda x: (y := x[..., 4:] + x[..., :4].tanh()) * y), (2, 6, 7, 8), U55, 16),
    "into_a_concat": Program(of(lambda x: torch.cat([x, x + x * x], 1)), (1, 3, 6, 8), U65, 16),
    "a_square": Program(of(lambda x: torch.cat([x, x * x], 1)), (1, 24, 3, 2), U55),
    "a_shared_term": Program(of(lambda x: torch.cat([4 * x, x + x], 1)), (1, 6, 8), U55, 16),
    "of_a_pad": Program(of(lambda x: F.pad(x, (0, 0, 2, 0)) - F.pad(x, (0, 0, 0, 2))), (1, 6, 8), U55),
}

RIGHT_ALREADY = {
    "gate": Program(of(lambda x: x[:, :4] * x[:, 4:]), (2, 8, 6), U55),
}


def test_the_reproducer(mended):
    mended(IsolateRescalesPass, FAULTS["u55_rescales"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(IsolateRescalesPass, OTHERS[name])


@pytest.mark.parametrize("name", RIGHT_ALREADY)
def test_a_right_program_pays_nothing(spared, name):
    spared(IsolateRescalesPass, RIGHT_ALREADY[name])
