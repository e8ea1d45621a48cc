"""A slice between a transpose and a value with two readers."""

import pytest

from tests.assumptions.probe import Probe, check


@pytest.mark.parametrize("end", [lambda y: y, lambda y: y.flatten().cumsum(0)], ids=["returned", "flattened"])
def test_it_keeps_its_axis(executor, end):
    def function(x):
        y = x.permute(0, 2, 1).relu()[:, :3]
        return end(y.amax((1, 2), keepdim=True) * y * y.sigmoid())

    check(executor, Probe(function, (2, 5, 5)), "float")
