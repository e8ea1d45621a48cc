"""``x[i, :, j]`` on a dynamic tensor, and any index that may be negative
-> one ``index_select`` from the indexed axes, flattened, with each index counted from the front

Stock needs fixed sizes, and hands a negative index to TOSA, which reads outside the tensor.
"""

import math
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.constants import LONGEST_TABLE, add_constant, constant_data
from arm_passes.passes.rewrite import Builder, Rewrite, dtype_of, first_input, is_float, operands, shape_of
from arm_passes.passes.size_values import size_tensor
from arm_passes.passes.value_ranges import ValueRanges
from arm_passes.passes.wide import is_computable
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import LARGEST_SIZE, Size, always_equal, bounds
from arm_passes.upstream.arm import CAST, DEQUANTIZE, QUANTIZE, current_spec, edge, tosa


def gathered(build: Builder, x: Node, axis: int, index: Node) -> Node:
    """``x.index_select(axis, index)``, at the rank of TOSA's ``GATHER``."""
    shape = shape_of(x)
    head, tail = shape[:axis], shape[axis + 1 :]
    rows = build.view(x, [math.prod(head), shape[axis], math.prod(tail)])
    return build.view(build(edge.index_select.default, rows, 1, index), [*head, *shape_of(index), *tail])


def quotient(build: Builder, x: Node, divisor: Size) -> Node:
    """An int32 tensor divided by a size, rounded toward zero."""
    return build(tosa.INTDIV.default, x, size_tensor(build, divisor, torch.int32, len(shape_of(x))))


def _stored(x: Node) -> Node:
    """The integers behind a dequantized tensor: Arm would not carry its scale through our views."""
    return first_input(x) if x.target == DEQUANTIZE else x


def _as_result(build: Builder, node: Node, picked: Node) -> Node:
    """What replaces ``node``, given the elements ``picked`` from its stored input."""
    source, picked = first_input(node), build.view(picked, shape_of(node))
    if source.target != DEQUANTIZE:
        return picked
    for user in [each for each in node.users if each.target == QUANTIZE and each.args[1:] == source.args[1:]]:
        user.replace_all_uses_with(picked)
        user.graph.erase_node(user)
    return build(DEQUANTIZE, picked, *source.args[1:], **source.kwargs)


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
        x = _stored(x)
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
        return _as_result(build, node, rows)


class DecomposeGatherPass(Rewrite):
    """Turns ``gather`` into an ``index_select`` from all the rows, laid end to end."""

    targets = (edge.gather.default, CAST)

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        if node.target == CAST:  # To the int64 that torch wants of an index.
            readers = [
                each for each in node.users if each.target == edge.gather.default and each.args[0] is not node
            ]
            return 0 < len(readers) == len(node.users) and all(cls.takes(each, spec) for each in readers)
        x, index = first_input(node), operands(node)["index"]
        is_narrow = index.target == CAST and dtype_of(first_input(index)) == torch.int32
        if not is_narrow or spec.is_U55_subset or not shape_of(x) or not shape_of(index):
            return False
        rows = math.prod(
            size
            for axis, size in enumerate(shape_of(index))
            if axis != operands(node)["dim"] % len(shape_of(x))
        )
        if bounds(rows)[1] > LONGEST_TABLE:
            return False
        if is_float(x):
            return touches_dynamic(node) and is_computable(node, spec)
        return dtype_of(x) in (torch.bool, torch.int32) and (
            touches_dynamic(node) or not spec.support_integer()
        )

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if node.target == CAST or not self.is_taken(node):
            return None
        x, index, rank = _stored(first_input(node)), first_input(operands(node)["index"]), len(shape_of(node))
        axis = operands(node)["dim"] % rank
        for other in (each for each in range(rank) if each != axis):  # The index may be the smaller there.
            if not always_equal(shape_of(x)[other], shape_of(index)[other]):
                x = build.slice(x, other, 0, shape_of(index)[other])
        order = [*(each for each in range(rank) if each != axis), axis]
        x, index = (each if axis == rank - 1 else build.permute(each, order) for each in (x, index))
        (*leading, count), length = shape_of(index), shape_of(x)[-1]
        index = build.view(index, [rows := math.prod(leading), count])
        if not always_equal(rows, 1):
            starts = build(
                edge.mul.Scalar, build(edge.arange.start_step, 0, rows, 1, dtype=torch.int32), length
            )
            index = build(edge.add.Tensor, index, build.view(starts, [rows, 1]))
        picked = gathered(build, build.view(x, [rows * length]), 0, build.view(index, [rows * count]))
        picked = build.view(picked, [*leading, count])
        return _as_result(
            build,
            node,
            picked if axis == rank - 1 else build.permute(picked, list(map(order.index, range(rank)))),
        )
