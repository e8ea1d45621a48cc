"""The six Arm passes that put raw SymInts into node arguments, corrected. Each also works on its own."""

from arm_passes.passes.corrected.conv import RewriteConvPass
from arm_passes.passes.corrected.dynamic_padding import InsertDynamicPaddingPass
from arm_passes.passes.corrected.full_like import ConvertFullLikeToFullPass
from arm_passes.passes.corrected.linear import DecomposeLinearPass
from arm_passes.passes.corrected.select import DecomposeSelectPass
from arm_passes.passes.corrected.size_adjust import SizeAdjustInputPass

__all__ = [
    "ConvertFullLikeToFullPass",
    "DecomposeLinearPass",
    "DecomposeSelectPass",
    "InsertDynamicPaddingPass",
    "RewriteConvPass",
    "SizeAdjustInputPass",
]
