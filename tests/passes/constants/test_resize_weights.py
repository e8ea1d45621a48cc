import torch.nn.functional as F
from torch import nn

from arm_passes.passes.constants.resize_weights import ResizeAsProductsPass
from tests import harness
from tests.passes.checks import declining
from tests.passes.matrix import IMAGE, SQUARE, case, check_one_delegate, in_every_mode


def positions(x, table):
    """As in a vision transformer, where a view relies on the result's strides."""
    grid = table.weight.view(1, 5, 8, 3).permute(0, 3, 1, 2)
    resized = F.interpolate(grid, x.shape[2:], mode="bicubic").permute(0, 2, 3, 1).view(1, -1, 3)
    return x.flatten(2).transpose(1, 2) + resized


def resize(name, **options):
    return case(name, lambda x: F.interpolate(x, **options), IMAGE, ranges=SQUARE)


@in_every_mode(
    case("positions", positions, IMAGE, ranges=SQUARE, layers=lambda: [nn.Embedding(40, 3)]),
    resize("doubled", scale_factor=2, mode="bicubic", align_corners=True),
    resize("antialiased", size=(4, 5), mode="bilinear", antialias=True),
    quick=["positions-float"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static)


def test_a_range_that_is_too_long_for_a_table_is_left():
    long = case(
        "long", lambda x: F.interpolate(x, (4, 4), mode="bicubic"), (1, 2, 4, "t"), ranges={"t": (5, 5000)}
    )
    module = harness.prepare(long, harness.FLOAT)[0].module(check_guards=False)
    with declining("smaller declared maxima"):
        ResizeAsProductsPass().call(module)
    assert "upsample_bicubic2d" in str(module.graph)
