"""Each part of a concatenation lands in its place."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.ethos_u.copies.fused_concats import CopyIntoConcatsPass
from patches.vela.faults import FAULTS, U55, Program, of

OTHERS = {
    "grouped_conv3d": Program(lambda: nn.Conv3d(4, 2, 1, groups=2), (1, 4, 3, 7, 7)),
    "groups_at_a_large_stride": Program(
        lambda: nn.Conv2d(9, 120, 3, 4, 1, groups=3), (1, 9, 11, 18), bits=16
    ),
    "conv3d_at_a_large_stride": Program(
        lambda: nn.Sequential(nn.Conv3d(4, 40, (1, 2, 1), 4), nn.ReLU()),
        (1, 4, 2, 10, 2),
        "ethos-u85-1024",
        memory_mode="Dedicated_Sram",
    ),
    "u55_matrix_product": Program(of(lambda x: F.pad(x @ x.tanh().mT, (0, 0, 2, 0))), (1, 8, 6, 2), U55),
    "large_pool": Program(
        of(lambda x: torch.cat([F.max_pool2d(x, 3, 1, 1), F.avg_pool2d(x, 9, 1, 4, False, False)], 2)),
        (1, 2, 10, 10),
    ),
}


def test_the_reproducer(mended):
    mended(CopyIntoConcatsPass, FAULTS["fused_concats"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(CopyIntoConcatsPass, OTHERS[name])
