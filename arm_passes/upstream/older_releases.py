"""What the older supported releases order differently, or cannot lower although a later one can."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from arm_passes.upstream.arm import QUANTIZE, RELEASE, aten_op

aten = torch.ops.aten

# The first of Arm's passes that needs a dynamic slice or pad to be lowered already.
FIRST_VIEW_OR_PAD_PASS = "FuseViewCopyTransformPass" if RELEASE >= (1, 5) else "RewritePadPass"

# Passes that we drop, and that only later releases have.
_FIRST_IN = {"DeduplicateConstShapesPass": (1, 6), "ResolveViewCopyInferredDimPass": (1, 5)}
ABSENT_PASSES = {name for name, release in _FIRST_IN.items() if release > RELEASE}
WHY_NO_CONVERTING_COPY = (
    None if RELEASE >= (1, 6) else "its broadcast or cast would be dropped; it needs executorch 1.6 or later"
)

# exir calls a partitioner's transform_for_pre_decomposition only from 1.5 on.
HAS_PRE_DECOMPOSITION_HOOK = RELEASE >= (1, 5)
FOLDS_UPDATED_BUFFERS = RELEASE < (1, 5)


def _on_booleans(node: Node) -> bool:
    return node.all_input_nodes[0].meta["val"].dtype == torch.bool


def _omits_stride(pool: Node) -> bool:
    return len(pool.args) < 3


def _is_quantized_after_conv(activation: Node) -> bool:
    source = aten_op(activation.all_input_nodes[0].target)
    quantized = all(user.target == QUANTIZE for user in activation.users)
    return quantized and source in (aten.convolution.default, aten.linear.default)


def _feeds_such_a_relu(node: Node) -> bool:
    return any(
        aten_op(user.target) == aten.relu.default and _is_quantized_after_conv(user) for user in node.users
    )


# For each operator: the first release that lowers it and, if that is true of only some calls, a test for
# those.
_Table = dict[Any, tuple[tuple[int, int], Callable[[Node], bool] | None]]
_EITHER: _Table = {
    aten.eq.Tensor: ((1, 6), _on_booleans),
    aten.max_pool2d_with_indices.default: ((1, 5), _omits_stride),
}
_FLOAT: _Table = _EITHER | {
    aten.isinf.default: ((1, 6), None),
    aten.isnan.default: ((1, 6), None),
    aten.prod.dim_int: ((1, 5), None),
}
_INTEGER: _Table = _EITHER | {
    aten._native_batch_norm_legit_no_training.default: ((1, 5), None),
    aten.convolution.default: ((1, 5), _feeds_such_a_relu),
    aten.linear.default: ((1, 5), _feeds_such_a_relu),
    aten.pow.Tensor_Tensor: ((1, 6), None),
    aten.relu.default: ((1, 5), _is_quantized_after_conv),
}


def with_release_needed(reason: str, node: Node, spec: Any) -> str:
    """``reason``, for leaving ``node`` on the CPU, and the later release that lowers it if one is known."""
    table = _FLOAT if spec.support_float() else _INTEGER
    release, applies = table.get(aten_op(node.target), (RELEASE, None))
    if release <= RELEASE or (applies and not applies(node)):
        return reason
    return "{}; it needs executorch {}.{} or later".format(reason.rstrip("."), *release)


LATE_TOSA_NAMES = {"amax": "REDUCE_MAX", "amin": "REDUCE_MIN", "any": "REDUCE_ANY", "sum": "REDUCE_SUM"}
"""1.4 keeps these as torch's operators until it writes the file."""
