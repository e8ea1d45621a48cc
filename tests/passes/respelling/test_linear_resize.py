"""Linear and trilinear resizes that leave an axis at its size."""

import torch.nn.functional as F

from arm_passes.passes.respelling.linear_resize import LinearResizeAsBilinearPass
from tests import harness
from tests.corpus import T, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import (
    TARGETS_AND_SHAPES,
    each_case,
    resize,
)


@TARGETS_AND_SHAPES
@each_case(
    resize("linear", (1, 2, "t"), {"t": (4, 14)}, scale_factor=1.1, mode="linear"),
    resize("trilinear", ("b", 2, 3, 8, 4), {"b": (2, 3)}, scale_factor=1.15, mode="trilinear"),
)
def test_the_axis_is_copied(lowered, case, target, static):
    lowered(LinearResizeAsBilinearPass, case, target, static)


@cases(
    slow=[_one("shrink_signal", lambda x: F.interpolate(x, scale_factor=0.6), (1, 2, "t"), T)],
    targets=[FLOAT],
)
def test_a_factor_that_changes_the_size_is_left_to_exir(executor, case, target):
    harness.check_delegated(executor, case, target)
