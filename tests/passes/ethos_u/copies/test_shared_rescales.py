"""A rescaled tensor is right for each of its readers."""

from torch import nn

from arm_passes.passes.ethos_u.copies.shared_rescales import CopySharedRescalesPass
from patches.vela.faults import FAULTS, Program, of


def test_the_reproducer(mended):
    mended(CopySharedRescalesPass, FAULTS["shared_rescales"])


def test_slices_of_channels_that_each_have_a_scale(mended):
    model = of(lambda x, up: (y := up(x))[:, :4] * y[:, 4:], lambda: nn.ConvTranspose2d(5, 8, 3, 1, 1))
    mended(CopySharedRescalesPass, Program(model, (1, 5, 3, 4)))
