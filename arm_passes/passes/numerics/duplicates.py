"""Two calls of one operator on the same operands
-> one call, but only if both results are quantized alike

Stock merges them after q and dq have been folded away, and does not compare their scales. In
``x.sigmoid(), cat([x.sigmoid(), y])`` the second result has the scale of ``y``, and would get the first's.
"""

from typing import Any

from torch.fx import Node

from arm_passes.upstream.hooks import HookedFuseDuplicates


class FuseDuplicateUsersPass(HookedFuseDuplicates):
    """Counts the quantization of a result as part of the call."""

    def also_compared(self, node: Node) -> Any:
        results = [node] if not isinstance(node.meta.get("val"), list | tuple) else [node, *node.users]
        return frozenset(str(each) for x in results for each in x.meta.get("output_qparams", {}).values())
