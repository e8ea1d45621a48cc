"""A convolution that is split by its output channels computes the same."""

import pytest
from torch import nn

import arm_passes
from arm_passes.passes.ethos_u.channel_groups import SplitOutputChannelsPass
from arm_passes.passes.pipeline import When
from tests.corpus import _layers
from tests.harness import INT8


@pytest.mark.parametrize(("groups", "operator"), [(1, "CONV2D"), (20, "DEPTHWISE_CONV2D")])
def test_lowered(lowered, monkeypatch, groups, operator):
    monkeypatch.setattr(arm_passes.TOSAPartitioner, "grouping", When.SHARED_WEIGHTS)
    case = _layers("", lambda: [nn.Conv2d(20, 20, 3, groups=groups)], (1, 20, 5, 5), {})
    assert lowered(SplitOutputChannelsPass, case, INT8, static=True).operator_counts()[operator] == 2
