"""``check_pass`` catches each kind of fault, in planted passes and in those of older releases."""

import pytest
import torch
from executorch.backends.arm import _passes as stock
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import PassResult

from arm_passes import passes
from arm_passes.testing import PassCheckError, check_pass
from tests.corpus import NAMED
from tests.passes.checks import check_alone
from tests.verification import models
from tests.verification.models import INT8, LENGTH, RELEASE, Gate

FOLD = stock.FoldAndAnnotateQParamsPass
INT8_PADDING = {"before": [FOLD, passes.RewriteConvPass], "target": INT8}


def check(graph_pass, name, **options):
    check_alone(graph_pass, NAMED[name], trials=8, **options)


def failures(run, *args, **options):
    """The findings of a check, by stage; none if it passes."""
    try:
        run(*args, **options)
    except PassCheckError as error:
        return {finding.stage: finding for finding in error.findings}
    return {}


def check_planted(graph_pass):
    check_pass(graph_pass, Gate(), (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH)


@pytest.mark.parametrize(
    ("pass_name", "name", "options"),
    [
        ("ConvertFullLikeToFullPass", "full_like", {}),
        ("DecomposeLinearPass", "linear_batch_seq", {}),
        ("DecomposeSelectPass", "select_last", {}),
        ("SizeAdjustInputPass", "conv_stride2_valid", {}),
        ("RewriteConvPass", "conv_depthwise_stride", {}),
    ],
)
def test_stock_fails_the_round_trip_until_1_5(pass_name, name, options):
    found = failures(check, getattr(stock, pass_name), name, **options)
    assert ({"raw-symints", "round-trip"} <= set(found)) == (RELEASE < (1, 5)), found


def test_a_raw_symint_is_caught():
    found = failures(check_planted, models.RawSymIntPass)
    assert set(found) == {"raw-symints", "round-trip"}
    assert found["raw-symints"].blame.operator == "aten.view_copy.default"


def test_a_wrong_padding_value_is_caught():
    def pad_with_zero(module):
        module = passes.InsertDynamicPaddingPass()(module).graph_module
        for node in module.graph.find_nodes(op="call_function", target=ops.backend.tosa.PAD.default):
            node.update_kwarg("value", 0)
        return PassResult(module, True)

    found = failures(check, pad_with_zero, "conv_stride2_pad", **INT8_PADDING)
    assert set(found) == {"numerics"}
    assert found["numerics"].blame.operator == "tosa.PAD.default"


def test_a_guard_is_caught():
    assert failures(check_planted, models.GuardingPass)["guards"].shapes == {"x": (2, 15, 4)}


def test_a_pass_that_does_nothing_has_not_been_tested():
    assert "nothing was tested" in failures(check_planted, passes.DecomposeLinearPass)["lower"].message
