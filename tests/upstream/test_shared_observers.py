"""A tensor may have any readers, in any order, that share its scale or do not."""

import itertools

import pytest
import torch

from tests import harness
from tests.corpus import One

READERS = {
    "flip": lambda x, last: last.flip(1),
    "compare": lambda x, last: torch.where(x > 0.25, last, x),
    "join": lambda x, last: torch.cat([last, x])[1:2],
    "tanh": lambda x, last: torch.maximum(x.tanh(), last),
}


@pytest.mark.parametrize("order", itertools.permutations(READERS, 3), ids="-".join)
def test_readers_in_any_order(order, quick_observers):
    def read(x):
        last = x
        for name in order:
            last = READERS[name](x, last)
        return last.sigmoid()

    samples = [(torch.randn(1, 8, 30),)]
    harness.quantize(torch.export.export(One(read), samples[0]), harness.INT8, samples)
