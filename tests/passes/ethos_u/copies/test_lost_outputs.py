"""An intermediate result that is also returned stays an output."""

from arm_passes.passes.ethos_u.copies.lost_outputs import KeepOutputsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(KeepOutputsPass, FAULTS["lost_outputs"])
