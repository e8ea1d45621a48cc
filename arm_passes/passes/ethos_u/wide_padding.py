"""A convolution or max pool with more padding than vela can take
-> ``PAD``, and the operator without padding

Vela 5.2.0 keeps 7 bits of the padding at the top and left, and 8 at the bottom and right. And where it splits
a convolution for its stride or dilation, it makes parts that read nothing but padding. A copy after the
``PAD`` stops vela from turning it back into padding.

Declined: an average pool with such padding, which does not count towards the average.
"""

import math

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, input_qparams
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import shape_constant
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    POOLS,
    absorbed_pad,
    copied,
    kind_of,
    listed,
    sizes_of,
)
from arm_passes.upstream.arm import tosa

_MOST = (127, 255, 127, 255)


def _is_too_wide(pad: list[int]) -> bool:
    return any(amount > most for amount, most in zip(pad[-4:], _MOST, strict=True))


def _position_of_pad(node: Node) -> int:
    return {"MAX_POOL2D": 3, "AVG_POOL2D": 5}.get(kind_of(node), 4)


def _has_empty_parts(node: Node, pad: list[int]) -> bool:
    """Whether a part of a convolution that vela splits can lie in the padding alone."""
    if kind_of(node) in POOLS or not any(pad):
        return False
    stride, dilation, weights = listed(node.args[3]), listed(node.args[5]), sizes_of(node.args[1])  # type: ignore[arg-type]
    if max(stride) <= 3 and max(dilation) <= 2:
        return False
    kernel = weights[:2] if kind_of(node) == "DEPTHWISE_CONV2D" else weights[1:-1]
    sizes, results = sizes_of(first_input(node))[1:-1], sizes_of(node)[1:-1]
    if max(dilation) > 1 and any(step > 3 and size > 1 for step, size in zip(stride, results, strict=True)):
        return True  # Each tap becomes a part, for each block of the result that the accumulators hold.
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        if max(pad[2 * axis : 2 * axis + 2]) > (taps - 1) * gap:
            return True
        period = gap // math.gcd(gap, step)  # Outputs that are so far apart go into one part.
        for first in range(min(period, results[axis])):
            starts = range(first * step - pad[2 * axis], results[axis] * step - pad[2 * axis], period * step)
            if not any(0 <= start + tap * gap < sizes[axis] for start in starts for tap in range(taps)):
                return True
    return False


def _padding(node: Node) -> list[int]:
    """With the amounts of a ``PAD`` before it, if vela takes those for padding."""
    if explicit := absorbed_pad(node):
        return listed(explicit.args[1])[2:6]
    return listed(node.args[_position_of_pad(node)])


class PadExplicitlyPass(Rewrite):
    targets = (*CONVOLUTIONS, *POOLS, "CONV3D")

    def decide(self, node: Node) -> Answer:
        pad = _padding(node)
        if kind_of(node) == "AVG_POOL2D" and _is_too_wide(pad):
            raise Declined("vela cannot pad an average pool by more than 127; use count_include_pad=True")
        return REWRITE if _is_too_wide(pad) or _has_empty_parts(node, pad) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, position = first_input(node), _position_of_pad(node)
        if any(pad := listed(node.args[position])):
            is_pool = kind_of(node) in POOLS
            value = torch.iinfo(dtype_of(x)).min if is_pool else input_qparams(node).get_zp_per_tensor()
            x = build(tosa.PAD.default, x, shape_constant(build, [0, 0, *pad, 0, 0]), value=value)
            node.update_arg(position, [0] * len(pad))
            node.update_arg(0, x)
        if absorbed_pad(node):
            node.update_arg(0, copied(build, x))
        return node
