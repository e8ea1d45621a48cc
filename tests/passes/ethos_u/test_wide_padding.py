"""Padding is right beyond what vela can take."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.wide_padding import PadExplicitlyPass
from patches.vela.faults import FAULTS, U55, Program

OTHERS = {
    "max_pool": Program(lambda: nn.MaxPool1d(260, 2, 130), (1, 2, 300)),
    "dilation_past_the_input": Program(lambda: nn.Conv2d(2, 2, 3, 1, 12, 6), (1, 2, 4, 4), U55),
    "a_tap_in_blocks": Program(
        lambda: nn.Conv2d(16, 24, (5, 11), (1, 4), (8, 5), (4, 1)), (1, 16, 13, 18), "ethos-u85-128", 16
    ),
}

RIGHT_ALREADY = {
    "dilated": Program(lambda: nn.Conv1d(2, 2, 3, 1, 4, 4), (1, 2, 20)),
}


def test_the_reproducer(mended):
    mended(PadExplicitlyPass, FAULTS["wide_padding"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(PadExplicitlyPass, OTHERS[name])


@pytest.mark.parametrize("name", RIGHT_ALREADY)
def test_a_right_program_pays_nothing(spared, name):
    spared(PadExplicitlyPass, RIGHT_ALREADY[name])


@pytest.mark.slow
def test_an_average_that_leaves_wide_padding_out(declined):
    declined(
        "cannot pad an average pool",
        Program(lambda: nn.AvgPool2d((1, 260), 1, (0, 130), False, False), (1, 2, 1, 300)),
    )
