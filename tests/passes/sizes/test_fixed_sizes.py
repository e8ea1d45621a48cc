"""A size that export has fixed is a plain int, so the operators on it are static."""

import torch
from torch import nn
from torch.export import Dim

from arm_passes.passes.sizes.fixed_sizes import SettleFixedSizesPass
from tests import harness
from tests.corpus import One
from tests.passes.checks import changing, check_whole
from tests.passes.matrix import case


def test_a_fixed_size_is_delegated_without_the_shape_extension(executor):
    module = One(lambda x, layer: layer(x).view(-1, x.shape[1]).tanh(), nn.Linear(8, 8))
    inputs = (torch.randn(2, 8),)
    program = torch.export.export(module, inputs, dynamic_shapes=({1: Dim.AUTO},))
    with changing(SettleFixedSizesPass):
        lowering = harness.lower(program, "TOSA-1.0+FP")
    assert lowering.cpu_targets == [] and lowering.manager.to_executorch().buffer
    harness.assert_matches(executor, lowering, program, module, inputs)


def test_a_view_whose_size_only_the_range_fixes(executor):
    def second_half(x, conv):
        return conv(x).chunk(2, 2)[1].flatten(1)

    halves = case(
        "halves", second_half, (2, 2, "t"), ranges={"t": (5, 9)}, layers=lambda: [nn.Conv1d(2, 2, 2, 5, 1)]
    )
    check_whole(executor, halves)


def test_an_integer_from_the_data_has_no_least_value(executor):
    counted = case("counted", lambda x: (x.tanh(), x[0, 0] * (x > 0).sum().item()))
    harness.check(executor, counted, harness.FLOAT)
