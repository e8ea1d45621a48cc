"""A pool's result keeps its range when it is widened."""

from arm_passes.passes.ethos_u.copies.widened_results import CopyWidenedResultsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(CopyWidenedResultsPass, FAULTS["widened_results"])
