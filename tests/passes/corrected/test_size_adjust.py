"""The elements that no window reads are cut off."""

import pytest
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.corrected.size_adjust import SizeAdjustInputPass
from arm_passes.upstream.arm import stock_pass
from tests import harness, streams
from tests.corpus import NAMED, B, Case, _one, _two
from tests.passes.checks import check_alone, check_declined, check_whole, each_case


def test_alone_on_a_convolution():
    check_alone(SizeAdjustInputPass, NAMED["conv_stride2_valid"])


def test_alone_on_a_pool():
    check_alone(SizeAdjustInputPass, NAMED["maxpool_valid"], before=[stock_pass("RemoveGetItemPass")])


def test_alone_on_a_static_pool_in_ceil_mode():
    case = _one("", lambda x: F.avg_pool2d(x, 2, 3, ceil_mode=True), (1, 2, 9, 9), {})
    check_alone(SizeAdjustInputPass, case, static=True)


UNREAD = (
    Case("one_axis", lambda: nn.Conv2d(2, 3, 1, (5, 2), (2, 1)), ((1, 2, 1, 6),), {}, 1.5),
    Case("depthwise", lambda: nn.Conv2d(2, 2, 1, 5, (2, 1), (4, 1), 2), ((3, 2, 1, 3),), {}, 1.5),
    Case("past_the_start", lambda: nn.Conv1d(2, 3, 2, 13, 4), ((2, 2, 5),), {}, 1.5),
    Case("volume", lambda: nn.Conv3d(2, 3, 1, (1, 1, 6), (0, 0, 2)), ((1, 2, 3, 3, 2),), {}, 1.5),
)


@each_case(*UNREAD)
@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8])
def test_a_static_convolution_that_reads_only_its_padding(executor, case, target):
    check_whole(executor, case, target, static=True)


@pytest.mark.parametrize("npu", [streams.U85, streams.U55])
def test_the_same_as_a_command_stream(executor, npu):
    inputs = UNREAD[0].inputs({})
    streams.assert_right(executor, streams.build(UNREAD[0].build().eval(), inputs, npu), inputs)


def test_a_dynamic_weight_is_declined():
    case = _two("", F.conv2d, (1, 3, 8, 8), ("b", 3, 3, 3), B)
    check_declined("its weight has a dynamic shape", case)
