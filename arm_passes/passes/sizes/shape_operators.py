"""Size nodes, and lists of them as operands
-> ``DIM``, ``ADD_SHAPE`` and the like, joined by ``CONCAT_SHAPE``

Each distinct size and each distinct list is computed once. This is the last pass and does not retrace:
the fake kernels of the shape operators forget which size they stand for.
"""

import itertools
import operator
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.builder import tracing
from arm_passes.passes.base.nodes import dtype_of, shape_of
from arm_passes.passes.base.rewrite import Builder, Declined, GraphPass
from arm_passes.symbolic.canonical import erase_dead_sizes, is_size_node
from arm_passes.symbolic.fractions import without_floats
from arm_passes.symbolic.ranges import bounds
from arm_passes.symbolic.sources import SIZE
from arm_passes.upstream.arm import CAST, SPECIAL_DTYPE, TosaSpecialDtype, current_spec, edge, tosa

_RESHAPES = (edge.view_copy.default, tosa.RESHAPE.default)
_SHAPE_OPERANDS = {
    **dict.fromkeys((*_RESHAPES, edge.repeat.default, tosa.TILE.default, tosa.PAD.default), (1,)),
    tosa.SLICE.default: (1, 2),
    tosa.RESIZE.default: (1, 2, 3),
    tosa.MAX_POOL2D_ADAPTIVE.default: (1, 2, 3),
    tosa.AVG_POOL2D_ADAPTIVE.default: (3, 4, 5),
}
_ARITHMETIC = {
    operator.add: tosa.ADD_SHAPE.default,
    operator.sub: tosa.SUB_SHAPE.default,
    operator.mul: tosa.MUL_SHAPE.default,
    operator.floordiv: tosa.DIV_FLOOR_SHAPE.default,
    operator.mod: tosa.MOD_SHAPE.default,
    torch.sym_max: tosa.MAX_SHAPE.default,
    torch.sym_min: tosa.MIN_SHAPE.default,
}


def _value(size: Any) -> Any:
    return size.meta["val"] if isinstance(size, Node) else size


class _Shapes:
    """The shape operators of one graph. Each is made before ``build.source``, the first node to need it."""

    def __init__(self) -> None:
        self.made: dict[Any, Node] = {}
        self.build: Builder

    def _operator(self, target: Any, values: list[Any], *args: Any, **kwargs: Any) -> Node:
        key = target, tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args), *kwargs.values()
        if key not in self.made:
            graph = self.build.source.graph
            with graph.inserting_before(self.build.source):
                self.made[key] = graph.call_function(target, args, kwargs)
            self.made[key].meta = {"val": values, SPECIAL_DTYPE: TosaSpecialDtype.SHAPE}
        return self.made[key]

    def _constant(self, values: list[int]) -> Node:
        return self._operator(tosa.CONST_SHAPE.default, values, values)

    def _combine(self, function: Any, left: Node, right: Node) -> Node:
        values = [function(left.meta["val"][0], right.meta["val"][0])]
        return self._operator(_ARITHMETIC[function], values, left, right)

    def _measurable(self, tensor: Node) -> Node:
        if (
            dtype_of(tensor).is_floating_point
            or dtype_of(tensor) == torch.bool
            or current_spec().support_integer()
        ):
            return tensor
        if tensor not in self.made:  # The FP profile has no DIM for integers.
            self.made[tensor] = self.build(CAST, tensor, dtype=torch.float32)
        return self.made[tensor]

    def _size(self, size: Any) -> Node:
        if not isinstance(size, Node):
            return self._constant([size])
        if size not in self.made:
            self.made[size] = self._compute(size)
        return self.made[size]

    def _compute(self, size: Any) -> Node:
        if size.target == SIZE:
            tensor, axis = size.args
            return self._operator(tosa.DIM.default, [_value(size)], self._measurable(tensor), axis=axis)
        if size.target not in _ARITHMETIC:
            if (exact := without_floats(_value(size))) is not None:
                return self._size(self.build.arguments(exact))
            raise Declined(
                f"TOSA's shape operators cannot compute the size {_value(size)}", self.build.source
            )
        left, right = map(self._size, size.args)
        lowest = bounds(_value(size.args[0]))[0]
        if size.target not in (operator.floordiv, operator.mod) or lowest >= 0:
            return self._combine(size.target, left, right)
        # TOSA divides non-negative numbers only, so add a multiple of the divisor first.
        times = self._constant([-(lowest // bounds(_value(size.args[1]))[0])])
        shifted = self._combine(operator.add, left, self._combine(operator.mul, times, right))
        result = self._combine(size.target, shifted, right)
        return self._combine(operator.sub, result, times) if size.target is operator.floordiv else result

    def operand(self, sizes: list[Any]) -> Node:
        """One shape value for a list of ints and size nodes."""
        parts: list[Node] = []
        for are_nodes, group in itertools.groupby(sizes, lambda size: isinstance(size, Node)):
            run = list(group)
            parts += map(self._size, run) if are_nodes else [self._constant(run)]
        if len(parts) <= 1:
            return parts[0] if parts else self._constant([])
        return self._operator(tosa.CONCAT_SHAPE.default, [_value(size) for size in sizes], parts)


class LowerSizesToShapesPass(GraphPass):
    """Turns sizes into TOSA's shape operators."""

    def call(self, graph_module: GraphModule) -> PassResult:
        graph, shapes = graph_module.graph, _Shapes()
        with tracing(graph_module) as fake_mode:
            for node in list(graph.nodes):
                if node.target == tosa.AVG_POOL2D.default and any(map(is_size_node, node.all_input_nodes)):
                    node = self._with_padding_operand(node)
                shapes.build = Builder(node, fake_mode)
                for position in _SHAPE_OPERANDS.get(node.target, ()):
                    sizes: Any = node.args[position]
                    if node.target in _RESHAPES:  # The traced shape has no -1.
                        sizes = shapes.build.arguments(shape_of(node))
                    elif isinstance(sizes, Node) and sizes.target == tosa.CONST_SHAPE.default:
                        sizes = sizes.args[0]
                    if not isinstance(sizes, Node):
                        node.update_arg(position, shapes.operand(sizes))
        graph.eliminate_dead_code()
        erase_dead_sizes(graph)
        for node in graph.nodes:
            if not is_size_node(node) and any(map(is_size_node, node.all_input_nodes)):
                raise Declined(f"TOSA's {node.target.__name__} takes no size that varies", node)
        graph_module.recompile()
        return PassResult(graph_module, True)

    @staticmethod
    def _with_padding_operand(pool: Node) -> Node:
        # The same operator with its window as operands. Its fake kernel accepts adaptive windows only,
        # which is why it cannot appear any earlier.
        with pool.graph.inserting_before(pool):
            node = pool.graph.call_function(tosa.AVG_POOL2D_ADAPTIVE.default, pool.args)
        node.meta = pool.meta
        pool.replace_all_uses_with(node)
        pool.graph.erase_node(pool)
        return node
