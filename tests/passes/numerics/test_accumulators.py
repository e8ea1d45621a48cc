"""No integer sum overflows TOSA's 32-bit accumulator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from arm_passes.passes.numerics.accumulators import SplitLongSumsPass
from tests import harness, streams
from tests.assumptions.probe import Probe, check
from tests.case_kinds import unbounded
from tests.corpus import One, Two, _layers, _one
from tests.harness import INT8, INT16
from tests.passes.checks import changing, check_declined, check_on, check_whole


def test_a_long_product_is_split(executor, quick_observers):
    module, length = Two(lambda x, y: x @ y), Dim("t", min=4, max=50_000)
    samples = [
        (torch.rand(1, 2, n) * 0.1 + 0.9, torch.rand(1, n, 2) * 0.1 + 0.9) for n in (9, 33_333, 50_000)
    ]

    def export(module):
        return torch.export.export(module, samples[0], dynamic_shapes=({2: length}, {1: length}))

    quantized = harness.quantize(export(module), INT8, samples, original=module)
    with changing(SplitLongSumsPass):
        lowering = harness.lower(program := export(quantized), INT8)
    assert lowering.cpu_targets == [] and lowering.manager.to_executorch().buffer
    for inputs in samples:
        harness.assert_matches(executor, lowering, program, quantized, inputs)


def _long_product(x):
    """Only the first term is not zero, so a wrong padding shows. The zero points are -128."""
    left, right = (F.pad(each.float(), (1, 0), value=1.0) for each in (x > 0, x <= 0))
    return left @ right.mT


def test_a_static_one_that_needs_padding(executor, quick_observers):
    with changing(SplitLongSumsPass):
        check_whole(executor, _one("", _long_product, (2, 1, 70_000), {}), INT8, static=True)


@pytest.mark.slow
def test_on_the_u85(executor, quick_observers):
    streams.check(executor, One(_long_product), (2, 1, 70_000))


@pytest.mark.parametrize("function", [lambda x: x.mT @ x, lambda x: x.sum(1)], ids=["product", "sum"])
def test_an_axis_without_a_maximum_is_declined(quick_observers, function):
    check_declined("its int32 accumulator holds", unbounded(function), INT8)


def test_weights_that_can_overflow_are_declined(quick_observers):
    def layer():
        linear = nn.Linear(70_000, 1)
        nn.init.ones_(linear.weight)
        return [linear]

    case = _layers("", layer, (1, 70_000), {}, shift=9.0)
    check_declined("its weights can overflow", case, INT8, static=True, in_dry_run=True)


def test_a_long_16_bit_sum(executor, quick_observers):
    terms = torch.linspace(80, 100, 160_000).view(2, -1)
    check(executor, Probe(lambda x: x.sum(1), terms), "int16")


@pytest.mark.parametrize(
    ("function", "target", "longest"),
    [(lambda x: x.sum(2), INT16, 100_000), (lambda x: x[:, :4] @ x[:, 4:].mT, INT8, 2_000_000)],
    ids=["sum", "product"],
)
def test_a_long_range_costs_no_precision_at_short_sizes(executor, quick_observers, function, target, longest):
    case = _one("", function, (2, 8, "t"), {"t": (4, longest)})
    check_on(executor, case, target, lambda x: x**5, [{"t": 100}])


@pytest.mark.slow
@pytest.mark.parametrize("npu", [streams.U85, streams.U55])
def test_a_16_bit_sum_that_cancels(executor, quick_observers, npu):
    streams.check(executor, One(lambda x: (x - x.mT * 0.99).sum((1, 2))), (4, 260, 260), npu, 16)


def test_a_16_bit_pool_that_can_overflow_is_declined(executor, quick_observers):
    pixels = torch.linspace(80, 100, 90_000).view(1, 1, 300, 300)
    check(executor, Probe(lambda x: F.avg_pool2d(x, 300), pixels), "int16", "holds 65535 terms")
