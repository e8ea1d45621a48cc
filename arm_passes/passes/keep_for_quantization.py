"""Before quantization: a mean over a dynamic axis, or ``x * n`` or ``x / n`` with ``n`` a size
-> the same operator, kept whole and marked for ``LowerQuantizedScalingPass``

Stock would quantize ``1 / n`` or the sum, whose range at the calibration sizes says nothing about other
sizes. Any other size that is used as a number becomes a tensor, to be quantized like a constant.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.mean import MEANS, reduced_count
from arm_passes.passes.rewrite import Builder, Rewrite, dtype_of, first_input, operands, shape_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import DISALLOW_TFA

aten = torch.ops.aten

# Kept in meta["custom"], the one entry that survives the export after quantization.
_SCALES_BY_SIZE = "arm_passes_scales_by_size"

_SCALINGS = {
    aten.mul.Tensor: aten.mul.Scalar,
    aten.mul.Scalar: aten.mul.Scalar,
    aten.div.Tensor: aten.div.Scalar,
    aten.div.Scalar: aten.div.Scalar,
}
_OTHERS = {
    getattr(getattr(aten, name), overload): getattr(aten, name).Tensor
    for name in ("add", "sub", "eq", "ge", "gt", "le", "lt", "ne")
    for overload in ("Tensor", "Scalar")
}
_ADAPTIVE_POOLS = {aten.adaptive_avg_pool1d.default: 1, aten.adaptive_avg_pool2d.default: 2}


def scales_by_size(node: Node) -> bool:
    """Whether this pass marked ``node``."""
    return _SCALES_BY_SIZE in node.meta.get("custom", {})


def _keep(node: Node) -> Node:
    node.meta[DISALLOW_TFA] = True
    node.meta["custom"] = {**node.meta.get("custom", {}), _SCALES_BY_SIZE: True}
    return node


class KeepSizeDependentOpsPass(Rewrite):
    """Keeps stock's decompositions away from operators whose constants depend on a size."""

    targets = (*MEANS, *_SCALINGS, *_OTHERS, *_ADAPTIVE_POOLS, aten.avg_pool2d.default)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x: Any = next(iter(operands(node).values()))
        if node.meta.get(DISALLOW_TFA) or not isinstance(x, Node) or not dtype_of(x).is_floating_point:
            return None
        if node.target in MEANS:
            return _keep(node) if is_dynamic(reduced_count(node)) else None
        if node.target in _ADAPTIVE_POOLS or node.target == aten.avg_pool2d.default:
            return self._pool(node, build)
        size = operands(node)["other"]
        if not is_dynamic(size):
            return None
        if node.target in _SCALINGS and isinstance(size, torch.SymInt):
            return _keep(build(_SCALINGS[node.target], x, size))
        target = _OTHERS.get(node.target) or node.target.overloadpacket.Tensor  # type: ignore[union-attr]
        value = build(aten.full.default, [1] * max(len(shape_of(x)), 1), size, dtype=dtype_of(x))
        return build(target, x, value, *node.args[2:], **node.kwargs)

    @staticmethod
    def _pool(node: Node, build: Builder) -> Node | None:
        x, axes = first_input(node), list(range(-_ADAPTIVE_POOLS.get(node.target, 2), 0))
        if not is_dynamic(shape_of(x)[axes[0] :]):
            return None
        pooled = shape_of(node)[axes[0] :]
        if node.target in _ADAPTIVE_POOLS and all(isinstance(size, int) and size == 1 for size in pooled):
            return _keep(build(aten.mean.dim, x, axes, True))
        node.meta[DISALLOW_TFA] = True
        return node
