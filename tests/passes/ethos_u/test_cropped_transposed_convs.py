"""A transposed convolution of a single row is right."""

from arm_passes.passes.ethos_u.cropped_transposed_convs import CropAfterTransposedConvolutionPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(CropAfterTransposedConvolutionPass, FAULTS["cropped_transposed_convs"])
