"""Every element of a long gather is written."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.long_axes.long_gathers import SplitLongGathersPass
from patches.vela.faults import FAULTS, U85, Program

OTHERS = {
    "softmax_in_16_bits": Program(lambda: nn.Softmax(-1), (1, 12, 80, 80), U85, 16),
}


def test_the_reproducer(mended):
    mended(SplitLongGathersPass, FAULTS["long_gathers"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(SplitLongGathersPass, OTHERS[name])
