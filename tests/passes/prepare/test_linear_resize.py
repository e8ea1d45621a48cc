"""Linear and trilinear resizes that leave an axis at its size."""

from tests.passes.checks import FLOAT_AND_INT8, STATIC_AND_DYNAMIC, check_whole, each_case, resize


@FLOAT_AND_INT8
@STATIC_AND_DYNAMIC
@each_case(
    resize("linear", (1, 2, "t"), {"t": (4, 14)}, scale_factor=1.1, mode="linear"),
    resize("trilinear", ("b", 2, 3, 8, 4), {"b": (2, 3)}, scale_factor=1.15, mode="trilinear"),
)
def test_the_axis_is_copied(executor, case, target, static):
    check_whole(executor, case, target, static)
