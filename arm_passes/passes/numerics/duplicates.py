"""Two calls of one operator on the same operands
-> one call, but only if both results are quantized alike

Stock merges them after q and dq have been folded away, and does not compare their scales. In
``x.sigmoid(), cat([x.sigmoid(), y])`` the second result has the scale of ``y``, and would get the first's.
A 48-bit sum is not merged at all, since vela takes one only if a single ``RESCALE`` reads it.
"""

from typing import Any

from torch.fx import Node

from arm_passes.upstream.arm import SPECIAL_DTYPE, TosaSpecialDtype
from arm_passes.upstream.hooks import HookedFuseDuplicates


class FuseDuplicateUsersPass(HookedFuseDuplicates):
    """Counts the quantization of a result as part of the call."""

    def also_compared(self, node: Node) -> Any:
        if node.meta.get(SPECIAL_DTYPE) is TosaSpecialDtype.INT48:
            return node
        results = [node] if not isinstance(node.meta.get("val"), list | tuple) else [node, *node.users]
        return frozenset(str(each) for x in results for each in x.meta.get("output_qparams", {}).values())
