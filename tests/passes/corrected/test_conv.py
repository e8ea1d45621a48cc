"""Convolutions whose trailing padding depends on the size."""

from torch import nn

from arm_passes.passes.corrected.conv import RewriteConvPass
from arm_passes.upstream.arm import RELEASE
from tests.corpus import HW, IMAGE, NAMED, _layers, _one
from tests.harness import cases
from tests.passes.checks import check_alone, each_case


# On 1.4 a 1-D convolution never reaches this pass: an earlier one makes it 2-D.
@each_case(
    NAMED["conv_batch"],
    NAMED["conv1d_stride" if RELEASE >= (1, 5) else "conv_dilated_stride"],
    NAMED["conv_depthwise_stride"],
)
def test_alone(case):
    check_alone(RewriteConvPass, case)


@cases(
    slow=[
        _layers(
            "conv_across_torchs_kernel_threshold",
            lambda: [nn.Conv1d(64, 8, 3, 2), nn.GELU(), nn.Conv1d(8, 4, 3)],
            (1, 64, "t"),
            {"t": (16, 500)},
        ),
        _layers(
            "conv_grouped_stride",
            lambda: [nn.Conv2d(4, 4, 3, 2, 1, groups=2)],
            (1, 4, "h", "w"),
            HW,
            shift=1.5,
        ),
        _layers("conv_transposed_pad", lambda: [nn.ConvTranspose2d(3, 2, 3, 2, 1, 1)], IMAGE, HW, shift=1.5),
        _one(
            "channels_last",
            lambda x, c: c(x.permute(0, 3, 1, 2)),
            (1, "h", "w", 3),
            HW,
            lambda: [nn.Conv2d(3, 4, 3, 2)],
        ),
        _layers("layer_norm_image", lambda: [nn.Conv2d(3, 4, 3, 2), nn.GroupNorm(1, 4)], IMAGE, HW),
        _one(
            "one_channel_that_only_the_range_fixes",
            lambda x, conv, linear: linear(conv(x)),
            (1, 4, "t"),
            {"t": (9, 17)},
            lambda: [nn.Conv1d(4, 4, 3, 25), nn.Linear(1, 4)],
        ),
    ]
)
def test_lowered(lowered, case, target):
    lowered(RewriteConvPass, case, target)
