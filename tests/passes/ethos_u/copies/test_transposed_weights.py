"""A dense block is right in every memory mode."""

import pytest
import torch
from torch import nn

from arm_passes.passes.ethos_u.copies.transposed_weights import (
    CopyBufferedTransposedConvolutionsPass,
    CopyTransposedConvolutionsPass,
)
from patches.vela.faults import FAULTS, Program, dense_block, of

OTHERS = {
    "relu": Program(
        of(lambda x, conv: torch.cat([x, conv(x).relu()], 1), lambda: nn.Conv2d(16, 32, 3, 1, 1)),
        (1, 16, 14, 14),
    ),
}

RIGHT_ALREADY = {
    "wider_than_deep": Program(dense_block(16), (1, 16, 6, 28)),
}


def test_the_reproducer(mended):
    mended(CopyTransposedConvolutionsPass, FAULTS["transposed_weights"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(CopyTransposedConvolutionsPass, OTHERS[name])


@pytest.mark.parametrize("name", RIGHT_ALREADY)
def test_a_right_program_pays_nothing(spared, name):
    spared(CopyTransposedConvolutionsPass, RIGHT_ALREADY[name])


def test_buffered_weights(mended):
    mended(
        CopyBufferedTransposedConvolutionsPass,
        Program(dense_block(16), (1, 16, 6, 28), memory_mode="Shared_Sram"),
    )
