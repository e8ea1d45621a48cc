"""A padding that varies moves out of its operator, and holds the value that is neutral there."""

from torch import nn

from arm_passes.passes.corrected.conv import RewriteConvPass
from arm_passes.passes.corrected.dynamic_padding import InsertDynamicPaddingPass
from arm_passes.passes.pools.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.upstream.arm import stock_pass
from tests.case_kinds import LARGE
from tests.corpus import IMAGE, NAMED, _layers
from tests.harness import INT8, cases
from tests.passes.checks import check_alone


@cases(NAMED["conv_stride3_pad2"])
def test_alone_on_a_convolution(quick_observers, case, target):
    before = [stock_pass("FoldAndAnnotateQParamsPass")] if target == INT8 else []
    check_alone(InsertDynamicPaddingPass, case, target, before=[*before, RewriteConvPass])


def test_alone_on_a_max_pool():
    before = [stock_pass("RemoveGetItemPass"), RewriteDynamicMaxPoolPass]
    check_alone(InsertDynamicPaddingPass, NAMED["maxpool_pad_negative"], before=before)


@cases(
    slow=[
        _layers(
            "conv_reads_only_padding", lambda: [nn.Conv2d(3, 2, 1, 3, 1)], (2, 3, 1, "w"), {"w": (4, 12)}
        ),
        _layers("conv_may_read_only_padding", lambda: [nn.Conv1d(3, 2, 1, 5, 1)], (2, 3, "t"), {"t": (2, 3)}),
        _layers("conv_large_image", lambda: [nn.Conv2d(3, 4, 3, 3, 1)], IMAGE, LARGE, shift=1.5),
    ]
)
def test_lowered(lowered, case, target):
    lowered(InsertDynamicPaddingPass, case, target)
