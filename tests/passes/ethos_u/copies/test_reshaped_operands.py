"""A minimum is right beside a reshape."""

from arm_passes.passes.ethos_u.copies.reshaped_operands import CopyReshapedOperandsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(CopyReshapedOperandsPass, FAULTS["reshaped_operands"])
