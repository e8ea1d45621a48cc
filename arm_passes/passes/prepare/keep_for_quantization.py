"""Before quantization: a mean of a dynamic tensor, or ``x * n`` or ``x / n`` with ``n`` a size
-> the same operator, kept whole and marked for ``LowerQuantizedScalingPass``

Stock would quantize ``1 / n`` or the sum, whose range at the calibration sizes says nothing about other
sizes. Any other size that is used as a number becomes a tensor, to be quantized like a constant.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import ARITHMETIC, COMPARISONS
from arm_passes.passes.base.nodes import aten, dtype_of, first_input, operands, shape_of
from arm_passes.passes.base.reductions import MEANS, SCALES_BY_SIZE, scales_by_size
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.upstream.arm import DISALLOW_TFA

_SCALINGS: dict[Any, Any] = {aten.mul.Tensor: aten.mul.Scalar, aten.div.Tensor: aten.div.Scalar}
_TENSOR_FORMS = {
    getattr(getattr(aten, name), overload): getattr(aten, name).Tensor
    for name in ARITHMETIC | COMPARISONS
    for overload in ("Tensor", "Scalar")
} | {aten.rsub.Scalar: aten.sub.Tensor}
_ADAPTIVE_POOLS: dict[Any, int] = {aten.adaptive_avg_pool1d.default: 1, aten.adaptive_avg_pool2d.default: 2}


def _keep(node: Node) -> Node:
    node.meta[DISALLOW_TFA] = True
    node.meta["custom"] = {**node.meta.get("custom", {}), SCALES_BY_SIZE: True}
    return node


class KeepSizeDependentOpsPass(Rewrite):
    """Keeps stock's decompositions away from operators whose constants depend on a size."""

    targets = (*MEANS, *_TENSOR_FORMS, *_ADAPTIVE_POOLS, aten.avg_pool2d.default)

    def decide(self, node: Node) -> Answer:
        if node.target in _TENSOR_FORMS:
            return REWRITE if is_dynamic(list(operands(node).values())[:2]) else LEAVE
        pooled = shape_of(first_input(node))[-_ADAPTIVE_POOLS.get(node.target, 2) :]
        varies = touches_dynamic(node) if node.target in MEANS else is_dynamic(pooled)
        return REWRITE if varies and not node.meta.get(DISALLOW_TFA) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        if node.target in MEANS:
            return _keep(node)
        return (self._binary if node.target in _TENSOR_FORMS else self._pool)(node, build)

    @staticmethod
    def _binary(node: Node, build: Builder) -> Node:
        target, (x, other, *_) = _TENSOR_FORMS[node.target], operands(node).values()
        if node.target == aten.rsub.Scalar or (target == aten.mul.Tensor and is_dynamic(x)):
            x, other = other, x
        tensor = other if is_dynamic(x) else x
        is_quantized = dtype_of(tensor).is_floating_point and not node.meta.get(DISALLOW_TFA)
        if target in _SCALINGS and isinstance(other, torch.SymInt) and is_quantized:
            return _keep(build(target, x, other))
        is_float = any(isinstance(each, torch.SymFloat) for each in (x, other))
        dtype = torch.result_type(tensor.meta["val"], 1.0 if is_float else 1)
        shape = [1] * len(shape_of(tensor))
        pair = (build(aten.full.default, shape, v, dtype=dtype) if is_dynamic(v) else v for v in (x, other))
        return build(target, *pair, *node.args[2:], **node.kwargs)

    @staticmethod
    def _pool(node: Node, build: Builder) -> Node:
        x, axes = first_input(node), list(range(-_ADAPTIVE_POOLS.get(node.target, 2), 0))
        pooled = shape_of(node)[axes[0] :]
        if node.target in _ADAPTIVE_POOLS and all(isinstance(size, int) and size == 1 for size in pooled):
            return _keep(build(aten.mean.dim, x, axes, True))
        node.meta[DISALLOW_TFA] = True
        return node


class UseScalarOverloadsPass(Rewrite):
    """Restores ``mul.Scalar`` and ``div.Scalar``. With the Tensor overload, exir makes the size a tensor."""

    targets = tuple(_SCALINGS)

    def decide(self, node: Node) -> Answer:
        return REWRITE if scales_by_size(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build(_SCALINGS[node.target], *node.args)
