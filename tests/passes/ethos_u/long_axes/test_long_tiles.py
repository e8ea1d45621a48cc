"""Many repeats are right, and take few operations."""

import pytest
import torch

from arm_passes.passes.ethos_u.long_axes.long_tiles import TileInStagesPass
from patches.vela.faults import U55, U85, Program, of


@pytest.mark.parametrize(
    ("target", "bits", "times"),
    [
        (U85, 8, (2, 1000)),
        (U55, 8, (321, 1)),
        pytest.param(U55, 16, (3, 320), marks=pytest.mark.sweep),
        pytest.param(U85, 16, (20_001, 1), marks=pytest.mark.sweep),
    ],
)
def test_the_values(mended, target, bits, times):
    model = of(lambda x: (y := x.tanh().repeat(times), y.abs()))
    made = mended(TileInStagesPass, Program(model, (2, 3), target, bits))
    (delegate,) = made.delegates
    assert len(delegate.processed_bytes) < 16_000


def test_a_few_repeats_pay_nothing(spared):
    spared(TileInStagesPass, Program(of(lambda x: x.repeat(1, 256)), (2, 3)))


@pytest.mark.slow
def test_the_indices_of_a_gather_from_many_rows(mended):
    mended(TileInStagesPass, Program(of(lambda x: x.index_select(1, torch.arange(2) // 2)), (131_072, 2)))
