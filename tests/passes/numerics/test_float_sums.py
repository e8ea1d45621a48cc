"""Long float sums keep torch's precision. Equal terms round the same way at each step."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes import CpuFallbackWarning
from arm_passes.passes.numerics.float_sums import MOST_IN_A_ROW, SumInStagesPass
from tests import harness
from tests.corpus import _one
from tests.passes.checks import STATIC_AND_DYNAMIC, changing, check_whole, each_case

LONG = {"n": (2, 300_001)}


def _equal(x):
    return x.clamp(1.1, 1.1)


@STATIC_AND_DYNAMIC
@each_case(
    _one("sum", lambda x: _equal(x).sum(1), (2, "n", 2), LONG),
    _one("mean_of_all", lambda x: _equal(x).mean(), (2, "n"), LONG),
    _one("two_axes_of_six", lambda x: _equal(x).sum((-1, -2), True), (2, 1, 1, 1, "n", 2), LONG),
    _one("layer_norm", lambda x: F.layer_norm(x.sign(), x.shape[-1:]), ("b", 70_001), {"b": (2, 3)}),
)
def test_it_is_right(executor, case, static):
    with changing(SumInStagesPass):
        check_whole(executor, case, static=static)


@pytest.mark.parametrize(
    ("function", "longest"),
    [
        (lambda x: (x @ x.mT).softmax(-1), 131_072),
        (lambda x: x.sum(1), 6_000_000),
        (lambda x: F.adaptive_avg_pool1d(x @ x.mT, 3), 2_000_000),
    ],
    ids=["attention", "three-stages", "windows"],
)
def test_a_range_too_large_to_list_stays_delegated(executor, function, longest):
    case = _one("", function, (2, "n", 2), {"n": (2, longest)})
    module = case.build()
    program = harness.export(case, module)
    lowering = harness.lower(program, harness.FLOAT)
    assert lowering.cpu_targets == []
    for size in (2, 128, 300):
        harness.assert_matches(executor, lowering, program, module, case.inputs({"n": size}))


@pytest.mark.parametrize(
    ("length", "target"), [(MOST_IN_A_ROW, harness.FLOAT), (MOST_IN_A_ROW + 1, harness.INT8)]
)
def test_a_short_or_quantized_sum_stays_one(executor, quick_observers, length, target):
    case = _one("", lambda x: x.sum(1), (2, length), {})
    assert check_whole(executor, case, target, static=True).operator_counts()["REDUCE_SUM"] == 1


def test_a_sum_without_a_maximum_stays_one():
    model = _one("", lambda x: x.sum(1), (2, 8), {}).build()
    program = torch.export.export(model, (torch.randn(2, 8),), dynamic_shapes=({1: torch.export.Dim.AUTO},))
    with pytest.warns(CpuFallbackWarning, match="No upper bound"):
        lowering = harness.lower(program, harness.FLOAT)
    assert lowering.operator_counts()["REDUCE_SUM"] == 1
