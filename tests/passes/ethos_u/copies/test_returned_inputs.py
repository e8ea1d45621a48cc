"""A delegate may return its input."""

from arm_passes.passes.ethos_u.copies.returned_inputs import CopyReturnedInputsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(CopyReturnedInputsPass, FAULTS["returned_inputs"])
