"""A channels-last tensor enters and leaves a delegate in the order of its memory."""

from torch import nn

from arm_passes.passes.layout.channels_last import NormalizeDelegateIOLayoutPass
from tests.case_kinds import ChannelsLast
from tests.corpus import HW, One
from tests.harness import cases


def _conv_relu():
    return One(lambda x, conv: conv(x).relu(), nn.Conv2d(16, 4, 3, padding=1))


@cases(ChannelsLast("channels_last", _conv_relu, ((1, 16, "h", "w"),), HW))
def test_lowered(lowered, case, target):
    lowered(NormalizeDelegateIOLayoutPass, case, target)
