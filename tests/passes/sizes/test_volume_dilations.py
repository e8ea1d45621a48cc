"""3-D convolutions of a dynamic graph, whose depth and width have different dilations."""

from torch import nn

from arm_passes.passes.sizes.volume_dilations import StackDepthTapsPass
from tests import harness
from tests.corpus import _layers
from tests.passes.checks import FLOAT_AND_INT8, each_case


def volume(name, shape, *arguments):
    return _layers(name, lambda: [nn.Conv3d(2, 4, *arguments)], shape, {"t": (9, 13)}, shift=1.5)


THREE_DILATIONS = volume("three_dilations", (1, 2, 2, "t", "t"), 5, 2, (6, 2, 4), (3, 1, 2))


@FLOAT_AND_INT8
@each_case(
    THREE_DILATIONS,
    volume("varying_depth", (1, 2, "t", 4, 7), 3, (3, 1, 1), (1, 0, 2), (2, 1, 1)),
    volume("one_tap", (1, 2, 3, 4, "t"), (1, 3, 3), 1, 1, (1, 2, 2)),
    volume("grouped_and_only_the_batch_varies", ("t", 2, 4, 3, 6), 2, 1, 0, (1, 1, 3), 2),
)
def test_a_dilated_volume(lowered, case, target):
    lowered(StackDepthTapsPass, case, target)


def test_in_16_bits(lowered):
    lowered(StackDepthTapsPass, THREE_DILATIONS, harness.INT16)
