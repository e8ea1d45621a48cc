"""A long constant index costs one operator."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from arm_passes import CpuFallbackWarning
from arm_passes.passes.operators.long_index import MOST_SLICES
from arm_passes.upstream.arm import RELEASE
from tests import harness, streams
from tests.corpus import Case


class Picks(nn.Module):
    def __init__(self, count, dtype=torch.int32):
        super().__init__()
        self.register_buffer("index", (torch.arange(count) * 7 % 50).to(dtype))

    def forward(self, x):
        return x.index_select(1, self.index).relu()


@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_it_is_one_gather(executor, quick_observers, target, dtype):
    case = Case("", lambda: Picks(MOST_SLICES + 1, dtype), ((2, 50),), {})
    (tosa,) = harness.check_delegated(executor, case, target, static=True).tosa
    assert len(tosa) < 16 * MOST_SLICES  # A slice takes hundreds of bytes.


@pytest.mark.slow
def test_on_the_u85(executor, quick_observers):
    streams.check(executor, Picks(70_000), (2, 50))


def test_the_u55_declines_it(executor, quick_observers):
    inputs = (torch.randn(2, 50),)
    # Earlier releases refuse the operator themselves.
    with pytest.warns(CpuFallbackWarning, match="no gather") if RELEASE >= (1, 6) else nullcontext():
        made = streams.build(Picks(70_000), inputs, streams.U55)
    streams.assert_right(executor, made, inputs)
    assert "aten.index_select.default" in [each.operator for each in made.partitioner.cpu_operators]
