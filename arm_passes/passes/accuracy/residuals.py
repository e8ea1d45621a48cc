"""``y = x + linear(h, W, b)`` in a chain of residual sums, where a few channels are far larger than the rest
-> ``y = (x / s + linear(h, W / s, b / s)) * s``, with an ``s`` for each channel; the next sum reads ``y / s``

In a language model, a few channels of one token can be a thousand times the usual value. On one scale with
them, the other channels get a few steps each, and every sum rounds them again. ``s`` is 1 for most channels.
The pass acts on the sums that have been given their ``Peaks``, which are measured on the calibration data.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from arm_passes.passes.accuracy.attributes import add_parameter, constant_of
from arm_passes.passes.accuracy.scaled_channels import scaled_back, scaled_parts, uncast
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    is_tensor,
    operands,
    operator_of,
    same_shape,
    shape_of,
)
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.upstream.torch_private import real_tensors

PEAKS = "arm_passes_peaks"
_SUMS = (aten.add.Tensor, aten.add_.Tensor)
_LEAST_SPREAD = 8  # Below it, 16 bits are enough.
_LEAST_GAIN = 2  # In the size of the rounding error. A change of scales costs a multiplication.


@dataclass(frozen=True)
class Peaks:
    """The largest magnitude of each channel, and that of a usual token."""

    channels: torch.Tensor
    usual: float

    def error(self, scales: torch.Tensor) -> float:
        """In proportion to the rounding error of a token that is stored divided by ``scales``."""
        return float(scales.norm() * (self.channels / scales).max())


def _is_sum(node: Node) -> bool:
    if node.target not in _SUMS or node.kwargs or not all(map(is_tensor, node.args)):
        return False
    shape = shape_of(node)
    return (
        len(shape) > 1
        and isinstance(shape[-1], int)
        and all(dtype_of(x) == torch.float32 and same_shape(shape_of(x), shape) for x in node.all_input_nodes)
    )


def residual_sums(graph: Graph) -> set[Node]:
    """Each sum of two tensors of one shape that comes right before or after another."""
    sums = set(filter(_is_sum, graph.nodes))
    links = ((node, uncast(each)) for node in sums for each in node.all_input_nodes)
    return {each for link in links if link[1] in sums for each in link}


def _keeps_channels(node: Node) -> bool:
    is_move = operator_of(node) in ("clone", "contiguous", "dropout", "reshape", "view")
    return is_move and same_shape(shape_of(node)[-1:], shape_of(first_input(node))[-1:])


def _in_weights(node: Node, scales: torch.Tensor, build: Builder) -> Node | None:
    """``node / scales`` at no cost, if a linear computes it for this reader alone."""
    if len(node.users) != 1:
        return None
    if _keeps_channels(node):
        source = _in_weights(first_input(node), scales, build)
        return source and build(node.target, source, *node.args[1:], **node.kwargs)
    if node.target is not aten.linear.default:
        return None
    x, *parameters = operands(node).values()
    weight, bias = map(constant_of, parameters)
    if weight is None or bias is None:
        return None
    with real_tensors():
        divided = {"linear_weight": weight / scales[:, None], "linear_bias": bias / scales}
    return build(aten.linear.default, x, *(add_parameter(build, *each) for each in divided.items()))


def _divided(node: Node, scales: torch.Tensor, build: Builder) -> Node:
    if linear := _in_weights(node, scales, build):
        return linear
    stored, old = scaled_parts(node) or (node, None)
    with real_tensors():
        before = constant_of(old)
        factors = (1 if before is None else before) / scales
        if bool((factors == 1).all()):
            return stored
    return build(aten.mul.Tensor, stored, add_parameter(build, "channel_factors", factors))


class ScaleResidualChannelsPass(Respelling):
    """A sum keeps the scales of the one before it for as long as they fit."""

    targets = (aten.add.Tensor,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        peaks: Peaks | None = node.meta.pop(PEAKS, None)
        if peaks is None or not _is_sum(node):
            return None
        inherited: Any = [constant_of(parts[1]) for parts in map(scaled_parts, node.all_input_nodes) if parts]
        with real_tensors():
            scales = (peaks.channels / peaks.usual).clamp(min=1)
            if inherited and peaks.error(inherited[0]) <= _LEAST_GAIN * peaks.error(scales):
                scales = inherited[0]
            elif scales.max() < _LEAST_SPREAD:
                return None
        terms = [_divided(each, scales, build) for each in node.args]  # type: ignore[arg-type]
        return scaled_back(build, build(aten.add.Tensor, *terms), scales)
