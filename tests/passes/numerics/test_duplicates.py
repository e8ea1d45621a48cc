"""Equal calls whose results have different scales."""

import torch
import torch.nn.functional as F

from patches.vela.faults import Model
from tests import streams
from tests.assumptions.probe import SQUARE, Probe, check


def test_each_call_keeps_its_scale(executor, quick_observers):
    def function(x):
        return x.sigmoid(), torch.cat([x.sigmoid(), x * 3]), x @ x, torch.cat([x @ x, x * 9])

    check(executor, Probe(function, SQUARE), "int8")


def test_calls_with_one_scale_are_still_merged(executor, quick_observers):
    lowering = check(executor, Probe(lambda x: x.sigmoid() + x.sigmoid(), SQUARE), "int8")
    assert lowering.operator_counts()["TABLE"] == 1


def test_a_16_bit_layer_that_is_called_twice_keeps_two_sums(executor, quick_observers):
    model = Model(lambda x, linear: (linear(x).relu(), F.relu6(linear(x))), torch.nn.Linear(12, 48))
    streams.check(executor, model, (3, 16, 7, 12), streams.U55, 16)
