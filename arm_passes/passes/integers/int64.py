"""An operator that reads int64 values as indices, compares them, or casts them
-> the same operator on int32 values, computed in int32

TOSA has no int64. Stock narrows every int64 input and constant, which breaks an operator that needs int64,
changes the dtype of an output, and overflows. Here a reader gets int32 only if that cannot change its
result: the value is an index, which fits in any valid call, or its range is proved to fit.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.builder import dialect_of
from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.base.kinds import ARITHMETIC, CASTS, COMPARISONS, FILLS, MOVES, PICKS
from arm_passes.passes.base.known_values import state_of
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, is_tensor, operands, operator_of
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.base.value_ranges import ValueRanges
from arm_passes.symbolic.ranges import LARGEST_SIZE
from arm_passes.upstream.arm import DEQUANTIZE

_INDICES = {"embedding": "indices", "index": "indices", "index_put": "indices"}
_INDICES |= {"gather": "index", "index_copy": "index", "index_select": "index"}
_TAKE_INT64_ONLY = {"gather", "index_copy"}  # On the CPU. Arm's backend looks through a cast from int32.
# These give the same low 32 bits in int32 and int64, so only their result has to fit, not their operands.
_MODULAR = MOVES | {"add", "cat", "gather", "index", "index_select", "mul", "neg", "sub", "where"}
_ORDERED = PICKS | {"clamp", "maximum", "minimum"}


def _is_int64(value: Any) -> bool:
    return is_tensor(value) and dtype_of(value) == torch.int64


class _Narrowing:
    def __init__(self, module: GraphModule, ranges: ValueRanges, fake_mode: Any) -> None:
        self.ranges, self.fake_mode, self.ops = ranges, fake_mode, dialect_of(module)
        self.made: dict[tuple[Node, torch.dtype], Node] = {}

    def _builder(self, node: Node) -> Builder:
        """A builder that inserts nodes just after ``node``."""
        after = node.next
        while after.op == "placeholder":
            after = after.next
        build = Builder(after, self.fake_mode, self.ops)
        build.meta = node.meta if node.op == "call_function" else next(iter(node.users)).meta
        return build

    def fits(self, value: Any) -> bool:
        low, high = self.ranges.of(value)
        return max(-low - 1, high) <= LARGEST_SIZE

    def _operands_fit(self, node: Node, tensors_too: bool = True) -> bool:
        named = operands(node)
        numbers = [named.get(name) for name in ("other", "min", "max", "start", "end", *FILLS.values())]
        sized = [each for each in numbers if isinstance(each, int | torch.SymInt)]
        values = [each for each in node.all_input_nodes if _is_int64(each) and tensors_too]
        return all(map(self.fits, [*values, *(sized if operator_of(node) not in MOVES else ())]))

    def _narrowed(self, arguments: Any) -> Any:
        return map_arg(arguments, lambda each: self.converted(each) if _is_int64(each) else each)

    def _with_narrow_operands(self, node: Node, build: Builder, **kwargs: Any) -> Node:
        if operator_of(node) in _TAKE_INT64_ONLY:  # Its index has been dealt with.
            return build.again(node, self=self._narrowed(node.args[0]))
        return build(node.target, *self._narrowed(node.args), **{**self._narrowed(node.kwargs), **kwargs})

    def converted(self, node: Node, dtype: torch.dtype = torch.int32) -> Node:
        """``node`` in ``dtype``. A cast that cannot be avoided comes as early as it can."""
        if (node, dtype) not in self.made:
            self.made[node, dtype] = self._convert(node, dtype, self._builder(node))
        return self.made[node, dtype]

    def _convert(self, node: Node, dtype: torch.dtype, build: Builder) -> Node:
        name = operator_of(node)
        if name in MOVES or (name in CASTS and _is_int64(first_input(node))):
            source = self.converted(first_input(node), dtype)
            return source if name in CASTS else build(node.target, source, *node.args[1:], **node.kwargs)
        if dtype != torch.int32:
            return build.cast(self.converted(node) if self.fits(node) else node, dtype)
        if name in CASTS:
            return build.cast(first_input(node), dtype)
        if name in ("arange", "full", "scalar_tensor") and self.fits(node) and self._operands_fit(node):
            return self._with_narrow_operands(node, build, dtype=dtype)
        if name in ("sum", "cumsum") and self.fits(node) and not is_float(source := first_input(node)):
            terms = self.converted(source) if _is_int64(source) else build.cast(source, dtype)
            return build(node.target, terms, *node.args[1:], **{**node.kwargs, "dtype": dtype})
        if name in _MODULAR | _ORDERED and self._operands_fit(node, tensors_too=name not in _MODULAR):
            return build.cast(self._with_narrow_operands(node, build), dtype)
        return build.cast(node, dtype)

    def serve(self, node: Node) -> bool:
        """Gives ``node`` int32 operands if its result stays the same. Returns whether the graph changed."""
        name, build = operator_of(node), Builder(node, self.fake_mode, self.ops)
        if name in _INDICES:
            position = list(operands(node)).index(_INDICES[name])
            indices = self._narrowed(node.args[position])
            if name in _TAKE_INT64_ONLY:
                indices = build.cast(indices, torch.int64)
            node.update_arg(position, indices)
            return True
        if _is_int64(node) or not is_tensor(node):
            return False
        if name in CASTS:
            result = self.converted(first_input(node), dtype_of(node))
        elif (name in COMPARISONS or (name in ARITHMETIC and is_float(node))) and self._operands_fit(node):
            result = self._with_narrow_operands(node, build)
        else:
            return False
        node.replace_all_uses_with(result)
        return True


def _through_int32(module: GraphModule, fake_mode: Any) -> bool:
    """Casts each ``argmax`` to int32 and back. Arm delegates one only if its readers all cast it to int32."""
    calls = [
        each
        for each in module.graph.nodes
        if operator_of(each) == "argmax" and operands(each)["dim"] is not None
    ]
    quantized = [each for each in calls if first_input(each).target == DEQUANTIZE]
    for node in quantized:  # The integers have the same order.
        node.update_arg(0, first_input(first_input(node)))
    found = [
        node
        for node in calls
        if not all(operator_of(user) in CASTS and dtype_of(user) == torch.int32 for user in node.users)
    ]
    for node in found:
        build, readers = Builder(node.next, fake_mode, dialect_of(module)), list(node.users)
        build.meta = node.meta
        restored = build.cast(build.cast(node, torch.int32), torch.int64)
        for reader in readers:
            reader.replace_input_with(node, restored)
    return bool(found or quantized)


class NarrowInt64Pass(GraphPass):
    """Computes in int32 what is proved to be the same in int32. For ATen and edge graphs."""

    is_optional = True

    def _data(self, module: GraphModule, node: Node) -> torch.Tensor | None:
        if node.op == "get_attr" and node.target not in state_of(module):
            return operator.attrgetter(node.target)(module)  # type: ignore[arg-type]
        is_root = self.exported_program and module is self.exported_program.graph_module
        return constant_data(self.exported_program, node) if is_root else None

    def is_due(self, module: GraphModule) -> bool:
        return any(map(_is_int64, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        modified, nodes = _through_int32(module, fake_mode), list(module.graph.nodes)
        readers = [each for each in nodes if operator_of(each) and any(map(_is_int64, each.all_input_nodes))]
        narrowing = _Narrowing(module, ValueRanges(nodes, lambda node: self._data(module, node)), fake_mode)
        for reader in readers:
            modified |= narrowing.serve(reader)
        return modified
