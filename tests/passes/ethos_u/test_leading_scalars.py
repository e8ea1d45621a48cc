"""A scalar may be the first operand at rank 5."""

from arm_passes.passes.ethos_u.leading_scalars import FlattenAroundScalarsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(FlattenAroundScalarsPass, FAULTS["leading_scalars"])
