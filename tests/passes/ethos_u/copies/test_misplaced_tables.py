"""A table after a transpose is right on the smallest NPUs."""

from arm_passes.passes.ethos_u.copies.misplaced_tables import SeparateTablesPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(SeparateTablesPass, FAULTS["misplaced_tables"])
