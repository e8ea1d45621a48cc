"""A slice is read rightly by every kind of operator."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.copies.fused_slices import CopySlicesPass
from patches.vela.faults import FAULTS, U55, Program, of

OTHERS = {
    "wide_stem": Program(lambda: nn.Conv2d(3, 8, 11, 4, 2), (1, 3, 34, 34)),
    "softmax": Program(of(lambda x: (4 * x)[..., :8].softmax(-1)), (1, 5, 12)),
    "conv3d": Program(lambda: nn.Conv3d(2, 2, 3, 2), (1, 2, 8, 8, 8)),
    "transposed": Program(
        of(lambda x, up: up(x[..., 2:-2, 2:-2]), lambda: nn.ConvTranspose2d(4, 4, 3, 2)), (1, 4, 12, 12)
    ),
    "sum": Program(of(lambda x: x[..., 1:5].sum(3)), (1, 3, 9, 6)),
    "maximum_over_height": Program(of(lambda x: x[..., 2:].amax(0, True)), (3, 4, 9), U55),
    "transposed_factor": Program(of(lambda x: (y := x[..., :3]).flip(2) @ y.mT), (1, 4, 18, 6), U55),
    "maximum_of_one_channel": Program(of(lambda x: x[..., 1].amax(-1, True)), (3, 4, 8, 2), U55),
    "flip_of_one_channel": Program(of(lambda x: x[..., 1].flip(-1)), (3, 4, 8, 2)),
    "product": Program(of(lambda x: x[:, 2:] @ x.transpose(1, 2)), (1, 9, 4), U55),
}

RIGHT_ALREADY = {
    "groups_at_batch_1": Program(lambda: nn.Conv2d(4, 4, 3, padding=1, groups=2), (1, 4, 8, 8)),
    "stride_that_does_not_divide": Program(lambda: nn.Conv2d(4, 8, 1, 2), (2, 4, 8, 8), U55),
}


def test_the_reproducer(mended):
    mended(CopySlicesPass, FAULTS["fused_slices"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(CopySlicesPass, OTHERS[name])


@pytest.mark.parametrize("name", RIGHT_ALREADY)
def test_a_right_program_pays_nothing(spared, name):
    spared(CopySlicesPass, RIGHT_ALREADY[name])


def test_a_large_stride_with_a_dilation(mended):
    model = of(lambda x, conv: conv(x[..., 1:]), lambda: nn.Conv2d(3, 3, 2, 4, 0, 2))
    mended(CopySlicesPass, Program(model, (1, 3, 12, 9)))
