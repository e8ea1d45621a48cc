"""``permute(cat([a, b, a]))``
-> the same: the transpose is not moved above a ``cat`` that reads one tensor twice

Stock would move it, and rebuild the ``cat`` from its distinct inputs, as ``cat([a, b])``.
"""

from torch.fx import Node

from arm_passes.upstream.arm import edge
from arm_passes.upstream.hooks import HookedPropagateUp


class PropagateViewCopyPermuteUpPass(HookedPropagateUp):
    """Arm's pass, which leaves such a ``cat`` whole."""

    def may_rebuild(self, node: Node) -> bool:
        return node.target != edge.cat.default or len(node.args[0]) == len(node.all_input_nodes)  # type: ignore[arg-type]
