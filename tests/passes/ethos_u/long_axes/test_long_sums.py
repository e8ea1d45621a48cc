"""A sum of more than 65,536 elements is right."""

import pytest

from arm_passes.passes.ethos_u.long_axes.long_sums import SumInPartsPass
from patches.vela.faults import FAULTS, U85, Program, of

OTHERS = {
    "outer_axis": Program(of(lambda x: (x + 1).mean(0)), (70_000, 2), U85, 16),
}


def test_the_reproducer(mended):
    mended(SumInPartsPass, FAULTS["long_sums"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(SumInPartsPass, OTHERS[name])
