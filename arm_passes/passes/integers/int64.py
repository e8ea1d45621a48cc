"""An operator that reads int64 values as indices, compares them, or casts them
-> the same operator on int32 values, computed in int32

TOSA has no int64. Stock narrows every int64 input and constant, which breaks an operator that needs int64,
changes the dtype of an output, and overflows. Here a reader gets int32 only if that cannot change its
result: the value is an index, which fits in any valid call, or its range is proved to fit. The proof may
assume a bound on the program's integer inputs; see ``input_bounds.py``.
"""

import operator
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.builder import dialect_of
from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import (
    CASTS,
    COMPARISONS,
    DIVISIONS,
    FILLS,
    JOINS,
    MOVES,
    PICKS,
    SPLITS,
    SUMS,
)
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, is_tensor, operands, operator_of
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.integers.input_bounds import Int32Proofs
from arm_passes.upstream.arm import DEQUANTIZE, aten_op

_INDICES = {"embedding": "indices", "index": "indices", "index_put": "indices"}
_INDICES |= {"gather": "index", "index_copy": "index", "index_select": "index"}
_TAKE_INT64_ONLY = {"gather", "index_copy"}  # On the CPU. Arm's backend looks through a cast from int32.
# These give the same low 32 bits in int32 and int64, so only their result has to fit, not their operands.
_MODULAR = MOVES | JOINS | SUMS | {"mul", "neg", "bitwise_and", "bitwise_or", "bitwise_xor"}
_MODULAR |= {"constant_pad_nd", "copy", "embedding", "gather", "index", "index_put", "index_select"}
_MODULAR |= {"masked_fill", "select_scatter", "slice_scatter", "where"}
_ORDERED = PICKS | DIVISIONS | {"abs", "clamp", "clamp_max", "clamp_min", "maximum", "minimum", "sign"}
_MAKERS = {*FILLS, "arange", "ones", "ones_like", "zeros", "zeros_like"}
_POSITIONS = {"argmax", "argmin"}
_NUMBERS = ("self", "other", "min", "max", "start", "end", "value", "alpha", *FILLS.values())
_EXACT_IN_FLOAT = 2**24


def _is_int64(value: Any) -> bool:
    return is_tensor(value) and dtype_of(value) == torch.int64


def _numbers(node: Node) -> list[Any]:
    named = operands(node) if operator_of(node) not in MOVES else {}
    return [each for each in map(named.get, _NUMBERS) if isinstance(each, int | torch.SymInt)]


def _wide_operands(node: Node) -> list[Any]:
    return [*filter(_is_int64, node.all_input_nodes), *_numbers(node)]


def _is_clamped_float(node: Node) -> bool:
    """Whether ``node`` is ``x.long().clamp(low, high)``, which equals ``x.clamp(low, high).long()``."""
    if operator_of(node) != "clamp" or operator_of(cast := first_input(node)) not in CASTS:
        return False
    limits = [operands(node)[name] for name in ("min", "max")]
    is_exact = all(isinstance(each, int) and abs(each) <= _EXACT_IN_FLOAT for each in limits)
    return is_exact and dtype_of(first_input(cast)) == torch.float32


class _Narrowing:
    def __init__(self, module: GraphModule, proofs: Int32Proofs, fake_mode: Any) -> None:
        self.proofs, self.fake_mode, self.ops = proofs, fake_mode, dialect_of(module)
        self.made: dict[tuple[Node, torch.dtype], Node] = {}
        # Fixed now, so that all that stands for one node comes in the order in which it is made.
        self.next: dict[Node, Node] = {}
        for node in reversed(module.graph.nodes):
            self.next[node] = self.next[node.next] if node.next.op == "placeholder" else node.next

    def _builder(self, node: Node) -> Builder:
        """A builder that inserts nodes just after ``node``."""
        build = Builder(self.next.get(node, node.next), self.fake_mode, self.ops)
        build.meta = node.meta if node.op == "call_function" else next(iter(node.users)).meta
        return build

    def _narrowed(self, arguments: Any) -> Any:
        return map_arg(arguments, lambda each: self.converted(each) if _is_int64(each) else each)

    def _with_narrow_operands(self, node: Node, build: Builder, **kwargs: Any) -> Node:
        if operator_of(node) in _TAKE_INT64_ONLY:  # Its index has been dealt with.
            return build.again(node, self=self._narrowed(node.args[0]))
        return build(node.target, *self._narrowed(node.args), **{**self._narrowed(node.kwargs), **kwargs})

    def _must_fit(self, node: Node) -> list[Any]:
        if operator_of(node) in SUMS:  # exir makes a number a tensor. Cut to 32 bits, it overflows the sum.
            return [*_numbers(node), *filter(self.proofs.is_fixed, node.all_input_nodes)]
        return _numbers(node) if operator_of(node) in _MODULAR else _wide_operands(node)

    def converted(self, node: Node, dtype: torch.dtype = torch.int32) -> Node:
        """``node`` in ``dtype``. A cast that cannot be avoided comes as early as it can."""
        if (node, dtype) not in self.made:
            self.made[node, dtype] = self._convert(node, dtype, self._builder(node))
        return self.made[node, dtype]

    def _convert(self, node: Node, dtype: torch.dtype, build: Builder) -> Node:
        name = operator_of(node)
        if name in MOVES | SPLITS or (name in CASTS and _is_int64(first_input(node))):
            source = self.converted(first_input(node), dtype)
            return source if name in CASTS else build(node.target, source, *node.args[1:], **node.kwargs)
        if node.target is operator.getitem and operator_of(first_input(node)) in SPLITS:
            return build(node.target, self.converted(first_input(node), dtype), node.args[1])
        if node.op != "call_function":
            return build.cast(node, dtype)
        if dtype != torch.int32:
            return build.cast(self.converted(node) if self.proofs.fit([node]) else node, dtype)
        if name in CASTS:
            return build.cast(first_input(node), dtype)
        if _is_clamped_float(node):
            return build.cast(build.again(node, self=first_input(first_input(node))), dtype)
        if name in _MAKERS and self.proofs.fit([node, *_numbers(node)]):
            return self._with_narrow_operands(node, build, dtype=dtype)
        if name in ("sum", "cumsum") and not is_float(source := first_input(node)):
            terms = self.converted(source) if _is_int64(source) else build.cast(source, dtype)
            return build(node.target, terms, *node.args[1:], **{**node.kwargs, "dtype": dtype})
        if name in _MODULAR | _ORDERED and self.proofs.fit(self._must_fit(node)):
            return build.cast(self._with_narrow_operands(node, build), dtype)
        return build.cast(node, dtype)

    def serve(self, node: Node) -> bool:
        """Gives ``node`` int32 operands where its result stays the same. Returns whether it changed."""
        name, build = operator_of(node), Builder(node, self.fake_mode, self.ops)
        changed = name in _INDICES
        if name in _INDICES:
            position = list(operands(node)).index(_INDICES[name])
            indices = self._narrowed(node.args[position])
            if name in _TAKE_INT64_ONLY:
                indices = build.cast(indices, torch.int64)
            node.update_arg(position, indices)
        elif name in _POSITIONS and self.proofs.fit(_wide_operands(node)):
            node.update_arg(0, self._narrowed(node.args[0]))
            return True
        if changed or _is_int64(node) or not is_tensor(node):
            return changed
        is_elementwise = name in COMPARISONS or torch.Tag.pointwise in aten_op(node.target).tags
        if name in CASTS:
            result = self.converted(first_input(node), dtype_of(node))
        elif name == "full_like":
            result = build(
                self.ops.full.default, list(node.meta["val"].shape), node.args[1], dtype=dtype_of(node)
            )
        elif (is_elementwise or name == "any") and self.proofs.fit(_wide_operands(node)):
            result = self._with_narrow_operands(node, build)
        else:
            return False
        node.replace_all_uses_with(result)
        return True


def _through_int32(module: GraphModule, fake_mode: Any) -> bool:
    """Casts each ``argmax`` to int32 and back. Arm delegates one only if its readers all cast it to int32."""
    calls = [each for each in module.graph.nodes if operator_of(each) in _POSITIONS]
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

    def call(self, graph_module: GraphModule) -> PassResult:
        self._root = graph_module
        return super().call(graph_module)

    def is_due(self, module: GraphModule) -> bool:
        return any(map(_is_int64, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        modified, nodes = _through_int32(module, fake_mode), list(module.graph.nodes)
        readers = [each for each in nodes if operator_of(each) and any(map(_is_int64, each.all_input_nodes))]
        proofs = Int32Proofs(nodes, Store(module, self.exported_program), has_inputs=module is self._root)
        narrowing = _Narrowing(module, proofs, fake_mode)
        for reader in readers:
            try:
                modified |= narrowing.serve(reader)
            except Exception as error:
                error.node = reader  # type: ignore[attr-defined]
                raise
        old = set(nodes)
        proofs.note_on([each for each in module.graph.nodes if each not in old])
        return modified
