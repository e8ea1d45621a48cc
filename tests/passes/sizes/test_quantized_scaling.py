"""Quantized means, and products and quotients by a size, in int32 fixed point."""

import pytest
import torch
from torch import nn

from arm_passes.passes.sizes.quantized_scaling import LowerQuantizedScalingPass
from tests import harness
from tests.case_kinds import LARGE, unbounded
from tests.corpus import BT, HW, NAMED, SEQ, T, _layers, _one
from tests.harness import INT8, INT16, cases
from tests.passes.checks import check_alone, check_declined, check_on, each_case

TIMES = _one("times_size", lambda x: x * x.shape[1], SEQ, T)
ALL = _one("mean_all", lambda x: x.mean(), SEQ, T, shift=1.0)


@each_case(NAMED["mean_dynamic_axis"], NAMED["size_as_scalar"])
def test_alone(quick_observers, case):
    check_alone(LowerQuantizedScalingPass, case, INT8)


@cases(
    slow=[
        ALL,
        _one("size_product", lambda x: x.sum((0, 1)) / (x.shape[0] * x.shape[1]), ("b", "t", 4), BT),
        _one(
            "mean_after_linear", lambda x, f: (x + f(x)).mean(1), SEQ, T, lambda: [nn.Linear(8, 8)], shift=1.0
        ),
        _one("mean_two_axes", lambda x: x.mean((2, 3), keepdim=True), (1, 2, "h", "w"), LARGE, shift=1.0),
        _one("mean_rank_five", lambda x: x[None] - x[None].mean(1, True), (2, 3, "h", "w"), HW),
        _layers("group_norm_image", lambda: [nn.GroupNorm(2, 4)], (1, 4, "h", "w"), HW),
    ],
    targets=[INT8],
)
def test_lowered(lowered, case, target):
    lowered(LowerQuantizedScalingPass, case, target)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "ranges"),
    [((1, "t"), {"t": (4, 2_000_000)}), ((1, "h", "w"), {"h": (4, 3000), "w": (4, 3000)})],
    ids=["long-division", "two-stages"],
)
def test_a_mean_does_not_overflow_at_the_top_of_its_range(executor, shape, ranges):
    case = _one("", lambda x: x.mean(list(range(1, x.dim()))), shape, ranges)
    small = dict.fromkeys(ranges, 8)
    samples = [(case.inputs(small)[0] * 0.1 + level,) for level in (0.3, 4.0)]
    module = harness.quantize(harness.export(case, case.build()), INT8, samples)
    program = harness.export(case, module)
    lowering = harness.lower(program, INT8)
    assert lowering.cpu_targets == []
    for sizes in (small, {name: high for name, (_, high) in ranges.items()}):
        harness.assert_matches(executor, lowering, program, module, (case.inputs(sizes)[0] * 0.1 + 4.0,))


def test_a_size_without_a_maximum_is_declined(quick_observers):
    check_declined("its int32 arithmetic holds", unbounded(lambda x: x.mean(1)), INT8)


def test_a_divisor_that_may_be_negative_is_declined(quick_observers):
    check_declined("may be zero or negative", _one("", lambda x: x / (2 * x.shape[1] - 11), SEQ, T), INT8)


@cases(slow=[TIMES], targets=[INT8])
def test_a_product_with_a_size(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)


@pytest.mark.parametrize(("target", "longest"), [(INT8, 70_000), (INT8, 1_000_000), (INT16, 32_000)])
def test_a_quotient_has_the_bits_that_its_finer_scale_needs(executor, quick_observers, target, longest):
    case = _one("", lambda x: x * x.shape[1] / x.shape[1], (1, "t"), {"t": (4, longest)})
    check_on(executor, case, target, lambda x: x)


@pytest.mark.parametrize(
    ("shape", "ranges"),
    [
        (("b", 400, 400), {"b": (2, 3)}),
        ((2, 400, "w"), {"w": (4, 400)}),
        ((2, "c", 300, "w"), {"c": (2, 3), "w": (200, 300)}),
    ],
    ids=["no-axis-varies", "one-varies", "three-stages"],
)
@pytest.mark.parametrize(
    "values", [lambda x: x * 0.1 + 4, lambda x: (x - 3).relu()], ids=["near-the-top", "few-above-0"]
)
def test_a_16_bit_mean_neither_overflows_nor_loses_small_parts(
    executor, quick_observers, shape, ranges, values
):
    check_on(executor, _one("", lambda x: x.mean(list(range(1, x.dim()))), shape, ranges), INT16, values)


def test_a_result_past_its_calibrated_range_saturates(executor, quick_observers):
    case = _one("", lambda x: x.mean(1), (2, "t"), {"t": (4, 32_000)})
    (noise,) = case.inputs({"t": 32_000})
    module = harness.quantize(harness.export(case, case.build()), INT16, [(noise,)], least_sqnr=None)
    program = harness.export(case, module)
    far = noise + torch.tensor([[3.0], [-3.0]])
    harness.assert_matches(executor, harness.lower(program, INT16), program, module, (far,))
