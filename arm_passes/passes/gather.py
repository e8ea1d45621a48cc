"""``x[i, :, j]`` on a dynamic tensor, and any index that may be negative
-> one ``index_select`` from the indexed axes, flattened, with each index counted from the front

Stock needs fixed sizes, and hands a negative index to TOSA, which reads outside the tensor.
"""

import math
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.constants import add_constant, constant_data
from arm_passes.passes.rewrite import Builder, Rewrite, dtype_of, first_input, is_float, operands, shape_of
from arm_passes.passes.size_values import size_tensor
from arm_passes.passes.value_ranges import ValueRanges
from arm_passes.passes.wide import is_computable
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import LARGEST_SIZE, Size, bounds
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, current_spec, edge, tosa


def gathered(build: Builder, x: Node, axis: int, index: Node) -> Node:
    """``x.index_select(axis, index)``, at the rank of TOSA's ``GATHER``."""
    shape = shape_of(x)
    head, tail = shape[:axis], shape[axis + 1 :]
    rows = build.view(x, [math.prod(head), shape[axis], math.prod(tail)])
    return build.view(build(edge.index_select.default, rows, 1, index), [*head, *shape_of(index), *tail])


def quotient(build: Builder, x: Node, divisor: Size) -> Node:
    """An int32 tensor divided by a size, rounded toward zero."""
    return build(tosa.INTDIV.default, x, size_tensor(build, divisor, torch.int32, len(shape_of(x))))


def _indices(node: Node) -> dict[int, Node]:
    return {axis: each for axis, each in enumerate(operands(node)["indices"]) if each is not None}


class WrapNegativeIndicesPass(Rewrite):
    """Counts each index from the front, unless it is proved not to be negative."""

    targets = (edge.index.Tensor, edge.index_put.default)

    def call(self, graph_module: GraphModule) -> PassResult:
        if not any(node.target in self.targets for node in graph_module.graph.nodes):
            return PassResult(graph_module, False)
        self._ranges = ValueRanges(
            list(graph_module.graph.nodes), lambda n: constant_data(self.exported_program, n)
        )
        return super().call(graph_module)

    def _from_front(self, build: Builder, index: Node, size: Size) -> Node:
        if dtype_of(index) in (torch.bool, torch.uint8) or self._ranges.of(index)[0] >= 0:
            return index
        if isinstance(size, int) and (data := constant_data(self.exported_program, index)) is not None:
            return add_constant(self.exported_program, "index", lambda: (data % size).int())
        if current_spec().is_U55_subset:
            return index
        shifted = build(edge.add.Scalar, build.cast(index, torch.int32), size)
        return build(edge.sub.Tensor, shifted, build(edge.mul.Scalar, quotient(build, shifted, size), size))

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        given, sizes = list(operands(node)["indices"]), shape_of(first_input(node))
        indices = [
            each and self._from_front(build, each, size) for each, size in zip(given, sizes, strict=False)
        ]
        node.update_arg(1, indices)
        return node if indices != given else None


class DecomposeDynamicIndexPass(Rewrite):
    """Turns indexing with tensors into ``index_select``."""

    targets = (edge.index.Tensor,)

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        x, indices = first_input(node), _indices(node)
        if any(dtype_of(each) != torch.int32 for each in indices.values()) or spec.is_U55_subset:
            return False
        is_beyond_stock = touches_dynamic(node) or max(indices) - min(indices) >= len(indices)
        if is_float(x):
            fits = bounds(math.prod(shape_of(x)[axis] for axis in indices))[0] <= LARGEST_SIZE
            return fits and is_beyond_stock and is_computable(node, spec)
        return dtype_of(x) in (torch.bool, torch.int32) and (is_beyond_stock or not spec.support_integer())

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not self.is_taken(node):
            return None
        x, indices = first_input(node), _indices(node)
        dequantize = x if x.target == DEQUANTIZE else None
        x = first_input(x) if dequantize else x  # Arm would not carry the scale through the views.
        shape, first = shape_of(x), min(indices)
        if max(indices) - first >= len(indices):  # Where the indexed axes are apart, torch puts them first.
            x, first = build.permute(x, [*indices, *(a for a in range(len(shape)) if a not in indices)]), 0
        rank = max(len(shape_of(each)) for each in indices.values())
        flat: Any = None
        for axis, index in indices.items():
            index = build.view(index, [1] * (rank - len(shape_of(index))) + shape_of(index))
            flat = build(edge.add.Tensor, build(edge.mul.Scalar, flat, shape[axis]), index) if flat else index
        moved, last = shape_of(x), first + len(indices)
        x = build.view(x, [*moved[:first], math.prod(moved[first:last]), *moved[last:]])
        rows = gathered(build, x, first, build.view(flat, [math.prod(shape_of(flat))]))
        result = build.view(rows, shape_of(node))
        if dequantize is None:
            return result
        for user in [
            each for each in node.users if each.target == QUANTIZE and each.args[1:] == dequantize.args[1:]
        ]:
            user.replace_all_uses_with(result)
            user.graph.erase_node(user)
        return build(DEQUANTIZE, result, *dequantize.args[1:], **dequantize.kwargs)
