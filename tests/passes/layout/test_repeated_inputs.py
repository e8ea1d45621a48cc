"""A ``cat`` that reads one tensor twice, before a transpose."""

import torch

from tests.assumptions.probe import Probe, check


def test_no_part_is_lost(executor):
    def function(a, b):
        return torch.cat([a, b, a], 1).permute(0, 2, 1).cumsum(2).amax(2)

    check(executor, Probe(function, torch.ones(1, 1, 3), (1, 1, 3)), "float")
