"""Each convolution keeps its own bias, whatever weights the others have."""

import pytest
import torch
from torch import nn

from arm_passes.passes.ethos_u.cached_biases import DistinguishWeightsPass
from patches.vela.faults import FAULTS, U55, Program


def equal_groups():
    conv = nn.Conv2d(6, 6, 3, 1, 2, 2, groups=3)
    with torch.no_grad():
        conv.weight.copy_(conv.weight[:2].repeat(3, 1, 1, 1))
    return conv


def test_the_reproducer(mended):
    mended(DistinguishWeightsPass, FAULTS["cached_biases"])


@pytest.mark.slow
def test_equal_groups_in_two_dimensions(mended):
    mended(DistinguishWeightsPass, Program(equal_groups, (1, 6, 7, 7), U55))
