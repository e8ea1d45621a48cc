"""Both of two activations are applied."""

from arm_passes.passes.ethos_u.copies.fused_activations import SeparateActivationsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(SeparateActivationsPass, FAULTS["fused_activations"])
