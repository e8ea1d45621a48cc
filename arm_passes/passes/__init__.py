"""Corrected versions of the six Arm passes that stored sizes raw. Each works on its own."""

from arm_passes.passes.conv import RewriteConvPass
from arm_passes.passes.dynamic_padding import InsertDynamicPaddingPass
from arm_passes.passes.full_like import ConvertFullLikeToFullPass
from arm_passes.passes.linear import DecomposeLinearPass
from arm_passes.passes.select import DecomposeSelectPass
from arm_passes.passes.size_adjust import SizeAdjustInputPass

__all__ = [
    "ConvertFullLikeToFullPass",
    "DecomposeLinearPass",
    "DecomposeSelectPass",
    "InsertDynamicPaddingPass",
    "RewriteConvPass",
    "SizeAdjustInputPass",
]
