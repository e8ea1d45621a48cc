"""A mean or a scaling by a size stays one operator, so that one calibration holds at every size."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.base.reductions import scales_by_size
from arm_passes.passes.prepare.keep_for_quantization import KeepSizeDependentOpsPass, UseScalarOverloadsPass
from tests.corpus import SEQ, T, _one
from tests.harness import INT8, cases
from tests.passes.checks import check_prepared

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("graph_pass", "function", "kept"),
    [
        (KeepSizeDependentOpsPass, lambda x: x.mean(1), aten.mean.dim),
        (KeepSizeDependentOpsPass, lambda x: F.adaptive_avg_pool2d(x, 1), aten.mean.dim),
        (UseScalarOverloadsPass, lambda x: x / x.shape[1], aten.div.Scalar),
    ],
    ids=["mean", "global_pool", "quotient"],
)
def test_before_quantization(quick_observers, graph_pass, function, kept):
    program = check_prepared(graph_pass, _one("", function, SEQ, T, shift=1.0))
    assert kept in [node.target for node in program.graph.nodes if scales_by_size(node)]


@cases(
    _one("size_minus", lambda x: x.shape[1] - x, SEQ, T),
    slow=[
        _one("size_minus_scaled", lambda x: torch.rsub(x, x.shape[1], alpha=2), SEQ, T),
        _one("size_minus_once", lambda x: torch.rsub(x, x.shape[1], alpha=1), SEQ, T),
        _one("float_size_minus", lambda x: x.shape[1] / 4 - x, SEQ, T),
        _one("reversed", lambda x: x.index_select(1, x.shape[1] - 1 - torch.arange(x.shape[1])), SEQ, T),
        _one("plus_size", lambda x: x + x.shape[1], SEQ, T),
        _one("size_first", lambda x: x.shape[1] * x, SEQ, T),
        _one("compare_size", lambda x: x * (x * 20.0 > x.shape[1]), SEQ, T),
    ],
    targets=[INT8],
)
def test_lowered(lowered, case, target):
    lowered(KeepSizeDependentOpsPass, case, target)
