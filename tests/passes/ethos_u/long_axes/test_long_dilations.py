"""A dilated convolution is right along more than 65,536 elements, at any stride."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.long_axes.long_dilations import SpreadKernelsPass
from patches.vela.faults import FAULTS, U55, U85, Program

OTHERS = {
    "on_the_u55": Program(lambda: nn.Conv1d(2, 2, 3, 3, 0, 3), (1, 2, 70_001), U55),
    "no_stride_on_the_u55": Program(lambda: nn.Conv1d(2, 1, 5, 1, 260, 2), (1, 2, 65_536), U55),
    "in_16_bits": Program(lambda: nn.Conv1d(2, 2, 2, 3, 0, 3), (1, 2, 70_001), U85, 16),
    "long_only_with_its_padding": Program(lambda: nn.Conv1d(1, 1, 3, 3, 9, 3), (1, 1, 65_530)),
    "depthwise_along_the_height": Program(lambda: nn.Conv2d(2, 2, (3, 1), 3, 0, 3, 2), (1, 2, 66_001, 1)),
    "conv3d": Program(lambda: nn.Conv3d(1, 2, (1, 1, 3), 3, 0, 3), (1, 1, 1, 1, 66_001)),
}


def test_the_reproducer(mended):
    mended(SpreadKernelsPass, FAULTS["long_dilations"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(SpreadKernelsPass, OTHERS[name])
