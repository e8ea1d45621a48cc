"""``y = relu(permute(x))[:, :, :3]; y * sigmoid(y)``
-> the same, with the transpose after the slice

Stock carries a transpose past the slice, and changes the slice's axis to match. At the fork it starts over,
and leaves the transpose before that slice, which now cuts the wrong axis.
"""

from torch.fx import Node

from arm_passes.upstream.hooks import HookedPropagateDown


class PropagateViewCopyPermuteDownPass(HookedPropagateDown):
    """Arm's pass, which starts over only if it then gets as far as the fork."""

    def may_pass_over(self, transpose: Node, region: list[Node]) -> bool:
        return any(len(each.users) > 1 for each in (transpose, *region))
