"""A dense block is right in every memory mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.ethos_u.copies.transposed_weights import CopyTransposedConvolutionsPass
from patches.vela.faults import FAULTS, Program, dense_block, of

OTHERS = {
    "relu": Program(
        of(lambda x, conv: torch.cat([x, conv(x).relu()], 1), lambda: nn.Conv2d(16, 32, 3, 1, 1)),
        (1, 16, 14, 14),
    ),
}


def test_the_reproducer(mended):
    mended(CopyTransposedConvolutionsPass, FAULTS["transposed_weights"])


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_others_of_its_kind(mended, name):
    mended(CopyTransposedConvolutionsPass, OTHERS[name])


def test_a_pointwise_convolution_that_is_wider_than_deep(mended):
    model = of(lambda x, conv: F.pad(F.silu(conv(x)), (1, 2, 1, 2)), lambda: nn.Conv2d(8, 16, 1))
    mended(CopyTransposedConvolutionsPass, Program(model, (1, 8, 6, 20)))


def test_one_as_wide_as_deep_pays_nothing(spared):
    spared(CopyTransposedConvolutionsPass, Program(dense_block(16), (1, 16, 6, 16)))


def test_buffered_weights(mended):
    mended(
        CopyTransposedConvolutionsPass, Program(dense_block(16), (1, 16, 6, 28), memory_mode="Shared_Sram")
    )
