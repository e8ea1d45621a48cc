"""``x[i, :, j]`` on a dynamic tensor, and any index that may be negative
-> one ``index_select`` from the indexed axes, flattened, with each index counted from the front

Stock needs fixed sizes, and hands a negative index to TOSA, which reads outside the tensor.
"""

import math
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import LONGEST_TABLE, add_constant, constant_data
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, operands, shape_of
from arm_passes.passes.base.quantized import is_computable
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, TAKE, Answer, Builder, Rewrite
from arm_passes.passes.base.size_tensors import quotient
from arm_passes.passes.base.slices import gathered
from arm_passes.passes.base.value_ranges import ValueRanges
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, always_equal, bounds
from arm_passes.upstream.arm import CAST, DEQUANTIZE, QUANTIZE, current_spec, edge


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


def _can_gather(node: Node, is_beyond_stock: bool) -> bool:
    if is_float(x := first_input(node)):
        return is_beyond_stock and is_computable(node)
    is_missing = is_beyond_stock or not current_spec().support_integer()
    return dtype_of(x) in (torch.bool, torch.int32) and is_missing and not current_spec().is_U55_subset


def _indices(node: Node) -> dict[int, Node]:
    return {axis: each for axis, each in enumerate(operands(node)["indices"]) if each is not None}


class WrapNegativeIndicesPass(Rewrite):
    """Counts each index from the front, unless it is proved not to be negative."""

    targets = (edge.index.Tensor, edge.index_put.default)

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        self._ranges = ValueRanges(
            list(module.graph.nodes), lambda n: constant_data(self.exported_program, n)
        )
        return super().edit(module, fake_mode)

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


class FlattenPutIndicesPass(Rewrite):
    """Gives ``index_put`` indices of one axis, which are all that stock's lowering takes."""

    targets = (edge.index_put.default,)

    def decide(self, node: Node) -> Answer:
        indices = _indices(node).values()
        are_positions = all(dtype_of(each) in (torch.int32, torch.int64) for each in indices)
        return REWRITE if are_positions and any(len(shape_of(each)) > 1 for each in indices) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, given, values, _ = operands(node).values()
        indices = _indices(node)
        shape, first = list(torch.broadcast_shapes(*map(shape_of, indices.values()))), min(indices)
        others = [size for axis, size in enumerate(shape_of(x)) if axis not in indices]
        first = first if max(indices) - first < len(indices) else 0  # As in reading, axes apart go first.

        def flat(tensor: Node, head: list[Size], tail: list[Size]) -> Node:
            whole = [*head, *shape, *tail]
            return build.view(
                build.expand(build.ranked(tensor, len(whole)), whole), [*head, math.prod(shape), *tail]
            )

        stored = flat(_stored(values), others[:first], others[first:])
        if values.target == DEQUANTIZE:
            stored = build(DEQUANTIZE, stored, *values.args[1:], **values.kwargs)
        return build.again(node, indices=[each and flat(each, [], []) for each in given], values=stored)


class DecomposeDynamicIndexPass(Rewrite):
    """Turns indexing with tensors into ``index_select``."""

    targets = (edge.index.Tensor,)

    def decide(self, node: Node) -> Answer:
        x, indices = first_input(node), _indices(node)
        if any(dtype_of(each) != torch.int32 for each in indices.values()):
            return LEAVE
        fits = bounds(math.prod(shape_of(x)[axis] for axis in indices))[0] <= LARGEST_SIZE
        is_beyond_stock = touches_dynamic(node) or max(indices) - min(indices) >= len(indices)
        return TAKE if fits and _can_gather(node, is_beyond_stock) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, indices = _stored(first_input(node)), _indices(node)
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

    def decide(self, node: Node) -> Answer:
        if node.target == CAST:  # The cast to int64 that torch requires for a gather's index.
            are_taken = (
                x.target == edge.gather.default and x.args[0] is not node and self.decide(x)
                for x in node.users
            )
            return Answer.SUPPORT if node.users and all(are_taken) else LEAVE
        x, index = first_input(node), operands(node)["index"]
        is_int32 = index.target == CAST and dtype_of(first_input(index)) == torch.int32
        if not is_int32 or not shape_of(x) or not shape_of(index):
            return LEAVE
        others = shape_of(index)
        del others[operands(node)["dim"]]
        fits = bounds(math.prod(others))[1] <= LONGEST_TABLE
        return TAKE if fits and _can_gather(node, touches_dynamic(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, index, rank = _stored(first_input(node)), first_input(operands(node)["index"]), len(shape_of(node))
        axis = operands(node)["dim"] % rank
        # On the other axes, the index may be shorter than x.
        for other in (each for each in range(rank) if each != axis):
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
