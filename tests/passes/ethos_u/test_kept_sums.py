"""Sums that pass from one operation to the next are right with buffered weights."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.kept_sums import SplitStridedConvolutionsPass
from patches.vela.faults import FAULTS, U85, Program

OTHERS = {
    "conv3d": Program(lambda: nn.Conv3d(2, 40, (2, 1, 1)), (1, 2, 7, 1, 4), memory_mode="Shared_Sram"),
    "depth_multiplier": Program(
        lambda: nn.Conv2d(20, 40, 3, 4, 1, groups=20), (1, 20, 9, 9), U85, 16, "Dedicated_Sram"
    ),
}


def test_the_reproducer(mended):
    mended(SplitStridedConvolutionsPass, FAULTS["kept_sums"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(SplitStridedConvolutionsPass, OTHERS[name])
