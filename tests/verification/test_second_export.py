"""A quantized model is exported again with the ranges of the float one."""

import torch
from torch.export import Dim

import arm_passes
from tests import harness
from tests.corpus import One, Two


def test_a_guard_whose_bound_is_a_fraction(quick_observers):
    """The quantized model adds ``6 * t - 18 >= 2``."""
    model = One(lambda x: (y := x[:, :-3]).masked_fill(y > 0.25, -torch.inf).sigmoid())
    example = (torch.randn(2, 20, 3),)
    report = arm_passes.verify(model, example, dynamic_shapes=({1: Dim.AUTO},), target=harness.INT8)
    assert [each.stage for each in report.faults] == ["runtime"]  # Which asks for a maximum.


def test_two_sizes_whose_sum_is_fixed(quick_observers):
    model = Two(lambda x, y: torch.cat([x, y], 1).view(2, 4, 6).tanh())
    example, shapes = (torch.randn(2, 10), torch.randn(2, 14)), [{1: Dim.AUTO(min=4, max=20)}] * 2
    report = arm_passes.verify(model, example, dynamic_shapes=shapes, target=harness.INT8)
    assert report.ok, report
