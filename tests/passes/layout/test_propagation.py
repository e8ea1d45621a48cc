"""Transposes and views that stock would move to where they give another result."""

import pytest
import torch

from tests.assumptions.probe import Probe, check


def test_no_part_of_a_cat_is_lost(executor):
    def function(a, b):
        return torch.cat([a, b, a], 1).permute(0, 2, 1).cumsum(2).amax(2)

    check(executor, Probe(function, torch.ones(1, 1, 3), (1, 1, 3)), "float")


@pytest.mark.parametrize("kind", ["float", "int8"])
@pytest.mark.parametrize(
    "function",
    [lambda x: x[:, :1].reshape(-1, 4), lambda x: x[:, 1].flatten(), lambda x: x[:, 2::2].reshape(-1, 4)],
    ids=["narrowed", "selected", "stepped"],
)
def test_a_view_that_merges_the_axes_around_a_slice(executor, quick_observers, function, kind):
    check(executor, Probe(function, (4, 3, 4, 4)), kind)


@pytest.mark.parametrize("end", [lambda y: y, lambda y: y.flatten().cumsum(0)], ids=["returned", "flattened"])
def test_a_slice_before_a_fork_keeps_its_axis(executor, end):
    def function(x):
        y = x.permute(0, 2, 1).relu()[:, :3]
        return end(y.amax((1, 2), keepdim=True) * y * y.sigmoid())

    check(executor, Probe(function, (2, 5, 5)), "float")


def test_the_outer_product_of_a_vector_with_itself(executor):
    def function(x):
        row = x.T.unsqueeze(0)
        return (row.permute(2, 1, 0) * row).permute(2, 0, 1).sum()

    check(executor, Probe(function, (3, 1)), "float")
