"""A long transposed convolution that leaves gaps between its windows stays inside its memory."""

import pytest
from torch import nn

from arm_passes.passes.ethos_u.gapped_transposed_convs import CloseKernelGapsPass
from patches.vela.faults import FAULTS, U55, Program


def test_the_reproducer(mended):
    mended(CloseKernelGapsPass, FAULTS["gapped_transposed_convs"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        Program(lambda: nn.ConvTranspose1d(4, 8, 2, 3, groups=4), (3, 4, 330), memory_mode="Shared_Sram"),
        Program(lambda: nn.ConvTranspose2d(2, 3, (2, 1), (4, 3), (1, 0), (3, 1)), (1, 2, 100, 3)),
        Program(lambda: nn.ConvTranspose2d(2, 2, 1, 2), (1, 2, 3, 300), U55),
    ],
    ids=["grouped", "padded", "u55"],
)
def test_others(mended, program):
    mended(CloseKernelGapsPass, program)


def test_a_short_one_is_left(spared):
    spared(CloseKernelGapsPass, Program(lambda: nn.ConvTranspose1d(2, 2, 2, 3), (1, 2, 100)))
