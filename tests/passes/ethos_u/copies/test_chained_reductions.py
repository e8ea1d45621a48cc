"""Two reductions in a row stay inside their memory."""

from arm_passes.passes.ethos_u.copies.chained_reductions import SeparateReductionsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(SeparateReductionsPass, FAULTS["chained_reductions"])
