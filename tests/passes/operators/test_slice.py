"""A slice with a step, from before the start of its axis."""

from tests.corpus import _one
from tests.passes.checks import FLOAT_AND_INT8, check_whole


@FLOAT_AND_INT8
def test_the_start_is_clamped(executor, target):
    check_whole(executor, _one("", lambda x: (x * 2)[-15::2], (8, 3), {}), target, static=True)
