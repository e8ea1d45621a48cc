"""A rescaled tensor is right for each of its readers."""

from arm_passes.passes.ethos_u.copies.shared_rescales import CopySharedRescalesPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(CopySharedRescalesPass, FAULTS["shared_rescales"])
