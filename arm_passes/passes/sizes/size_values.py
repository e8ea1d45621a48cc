"""An operator that uses a size as a number, such as ``x / n`` or ``full(shape, n)``
-> the same operator on a tensor that holds the number

An integer is computed as a sum of that many ones. A real number such as ``n ** -0.5`` is looked up in a table
of its values if it is quantized, or if it will be rounded, because TOSA's division is not exact.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.kinds import FILLS
from arm_passes.passes.base.nodes import dtype_of, is_float, is_tensor, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import TENSOR_FORMS, size_tensor
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.fractions import as_fraction
from arm_passes.symbolic.ranges import tabulate
from arm_passes.upstream.arm import CAST, QUANTIZE, edge, tosa


def _must_be_exact(size: Any, node: Node, at_output: bool = True, depth: int = 4) -> bool:
    """Whether a real number soon becomes an integer or a boolean, so that its last bit matters."""
    if not isinstance(size, torch.SymFloat) or node.target == QUANTIZE or depth < 0:
        return False
    if node.op == "output":
        return at_output
    if not is_float(node) or operator_of(node) in ("ceil", "floor", "round"):
        return is_tensor(node)
    return any(_must_be_exact(size, user, at_output, depth - 1) for user in node.users)


class LowerSizeValuesPass(Rewrite):
    """Gives each size that is used as a number a tensor. Runs before q and dq are folded."""

    targets = (*TENSOR_FORMS, *FILLS)

    def decide(self, node: Node) -> Answer:
        if not is_dynamic(size := operands(node)[FILLS.get(operator_of(node), "other")]):
            return LEAVE
        is_compared = dtype_of(node) == torch.bool and isinstance(size, torch.SymFloat) and as_fraction(size)
        if not is_compared and _must_be_exact(size, node, at_output=False) and tabulate(size) is None:
            raise Declined(
                "it rounds a real function of the sizes, which needs a table; declare smaller maxima"
            )
        is_quantized = operator_of(node) in FILLS and any(user.target == QUANTIZE for user in node.users)
        if is_quantized and isinstance(size, torch.SymFloat) and tabulate(size) is None:
            raise Declined(
                f"the INT profile cannot compute the real number {size}, and takes it from a table; "
                "declare smaller maxima"
            )
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        named, shape = operands(node), shape_of(node)
        size = named[FILLS.get(operator_of(node), "other")]
        if node.target in TENSOR_FORMS:
            x = named["self"]
            dtype = dtype_of(x) if dtype_of(node) == torch.bool else dtype_of(node)
            other = self._tensor(build, size, dtype, len(shape))
            return build(TENSOR_FORMS[node.target], x, other, *node.args[2:], **node.kwargs)
        for user in list(node.users):
            if user.target == QUANTIZE:
                user.replace_all_uses_with(self._filled(build, self._quantized(build, size, user), shape))
            elif user.target == CAST and dtype_of(user).is_floating_point and isinstance(size, torch.SymInt):
                user.replace_all_uses_with(
                    self._filled(build, size_tensor(build, size, dtype_of(user)), shape)
                )
            else:
                continue
            node.graph.erase_node(user)
        return self._filled(build, self._tensor(build, size, dtype_of(node)), shape) if node.users else node

    def _looked_up(self, build: Builder, index: Any, values: list[Any], dtype: torch.dtype) -> Node:
        table = add_constant(self.exported_program, "by_size", lambda: torch.tensor(values).to(dtype))
        return build.slice(table, 0, index, index + 1)

    def _tensor(self, build: Builder, size: Any, dtype: torch.dtype, rank: int = 1) -> Node:
        if not _must_be_exact(size, build.source) or (table := tabulate(size)) is None:
            return size_tensor(build, size, dtype, rank)
        return build.view(self._looked_up(build, *table, dtype), [1] * rank)

    def _quantized(self, build: Builder, size: Any, quantize: Node) -> Node:
        _, scale, zero_point, low, high, dtype = operands(quantize).values()
        if isinstance(size, torch.SymInt):
            return build(
                tosa.RESCALE.default, size_tensor(build, size, torch.int32), dtype, [1 / scale], 0, zero_point
            )
        index, values = tabulate(size)  # type: ignore[misc]
        steps = [min(max(round(value / scale) + zero_point, low), high) for value in values]
        return self._looked_up(build, index, steps, dtype)

    @staticmethod
    def _filled(build: Builder, value: Node, shape: list[Any]) -> Node:
        value = build.view(value, [1] * len(shape))
        is_single = all(isinstance(size, int) and size == 1 for size in shape)
        return value if is_single else build(edge.repeat.default, value, shape)
