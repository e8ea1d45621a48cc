"""A dilated convolution is right when its window fits an axis only once."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.copies.dilated_rows import CopyDilatedRowsPass
from patches.vela.faults import FAULTS, Program

OTHERS = {
    "one_column": Program(lambda: nn.Conv2d(16, 24, 3, 1, (1, 0), (1, 4)), (1, 16, 4, 9)),
    "a_large_stride": Program(lambda: nn.Conv2d(2, 2, 3, 4, 0, 2, 2), (1, 2, 5, 9)),
    "strided_16_bits": Program(lambda: nn.Conv2d(16, 24, (3, 11), 2, (4, 5), (4, 1)), (1, 16, 1, 4), bits=16),
}


def test_the_reproducer(mended):
    mended(CopyDilatedRowsPass, FAULTS["dilated_rows"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(CopyDilatedRowsPass, OTHERS[name])


def test_two_rows_pay_nothing(spared):
    spared(CopyDilatedRowsPass, Program(lambda: nn.Conv2d(16, 24, 3, 1, (0, 1), (4, 1)), (1, 16, 10, 4)))
