"""What stock's passes would get wrong stays on the CPU, and is right there."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.upstream.arm import RELEASE
from tests import harness
from tests.assumptions.probe import SQUARE, Probe, check, each_probe, integers
from tests.case_kinds import Tokens, unbounded
from tests.corpus import HW, IMAGE, SEQ, T, Two, _one
from tests.harness import CAST, FLOAT, INT8, cases
from tests.passes.checks import assert_declined, check_declined, rounded


def test_a_dynamic_topk_is_declined():
    check_declined("fixed number of rows", _one("", lambda x: x.topk(2, 1).values, SEQ, T))


def test_an_index_that_may_repeat_is_declined():
    case = _one("", lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_indices=True), 3, 1), IMAGE, HW)
    check_declined("an index may come twice", case)


def test_a_quantized_copy_from_another_dtype_is_declined():
    case = _one("", lambda x: rounded(torch.ops.aten.copy(rounded(x), x > 0)), SEQ, T)
    assert_declined("its source has another dtype", harness.export(case, case.build()), INT8)


@pytest.mark.parametrize("layer", [torch.nn.Conv2d(2, 3, 3), torch.nn.Linear(8, 3)], ids=["conv", "linear"])
def test_a_weight_with_a_zero_point_per_channel_is_declined(executor, quick_observers, layer):
    inputs = (torch.randn(1, 2, 8, 8),)
    model = harness.quantize(torch.export.export(layer, inputs), INT8, [inputs])
    model._zero_point_0.copy_(torch.tensor([40, -50, 0]))
    program = torch.export.export(model, inputs)
    lowering = assert_declined("a zero point per channel", program, INT8, in_dry_run=True)
    harness.assert_matches(executor, lowering, program, model, inputs)


def test_a_copy_that_broadcasts_needs_executorch_1_6(executor):
    case = _one("", lambda x: torch.ops.aten.copy(x * 2.0, x[:1].tanh()) * 3.0, SEQ, T)
    left = harness.check(executor, case, FLOAT).partitioner.cpu_operators
    assert ["would be dropped" in each.reason for each in left] == ([] if RELEASE >= (1, 6) else [True])


@cases(
    slow=[
        Tokens(
            "fill_columns",
            lambda: Two(lambda x, i: x.tanh().index_fill(1, i, 0.5)),
            (("b", 6), (2,)),
            {"b": (2, 8)},
            vocab={1: 6},
            on_cpu=(CAST, "aten.index_put.default"),
        ),
        _one("topk", lambda x: x.topk(2, 1).values * 2.0, SEQ, T, on_cpu=("aten.topk.default",)),
    ]
)
def test_the_rest_is_delegated(executor, quick_observers, case, target):
    lowering = harness.check_delegated(executor, case, target)
    assert lowering.delegates and lowering.manager.to_executorch().buffer


@each_probe(
    {
        "sum_at_one_index": (
            "float int8",
            Probe(lambda x, i, v: x.index_put((i,), v, True), SQUARE, integers(1, 1, 2), (3, 4)),
            "",
        ),
        "whole_axis_first": (
            "float",
            Probe(
                lambda x, i, v: torch.ops.aten.index_put(x, [None, i, i], v),
                (2, 2, 2),
                integers(1, 0),
                (2, 2),
            ),
            "misplaces the values",
        ),
    }
)
def test_a_write_that_stock_gets_wrong(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)


def test_windows_along_an_axis_without_a_maximum():
    check_declined("its indices are a table", unbounded(lambda x: x.unfold(1, 2, 1)))
