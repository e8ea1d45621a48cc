"""Indexing with tensors, also from the end of an axis."""

import torch

from arm_passes.passes.operators.gather import (
    DecomposeDynamicIndexPass,
    DecomposeGatherPass,
    WrapNegativeIndicesPass,
)
from tests.corpus import SEQ, T, _one, _two
from tests.harness import cases
from tests.passes.checks import check_alone


def _gather_signed(x, i):
    return x.tanh()[:, i - 3]


SIGNED = _two("negative_indices", _gather_signed, SEQ, (5,), T, vocab={1: 6})
APART = _two("axes_apart", lambda x, i: x[i, :, i], SEQ, (3,), T, vocab={1: 2})
GATHER = _two("gather", lambda x, i: x.gather(2, i.long()), SEQ, (2, "t", 3), T, vocab={1: 8})


def test_negative_indices_alone():
    check_alone(WrapNegativeIndicesPass, SIGNED)


def test_indices_alone():
    check_alone(DecomposeDynamicIndexPass, APART)


def test_gather_alone():
    check_alone(DecomposeGatherPass, GATHER)


@cases(
    SIGNED,
    slow=[_one("index_from_end", lambda x: x[:, torch.tensor([0, -1], dtype=torch.int32)] * 2.0, SEQ, T)],
)
def test_lowered(lowered, case, target):
    lowered(WrapNegativeIndicesPass, case, target)
