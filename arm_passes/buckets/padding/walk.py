"""Follows padded positions through a model's core ATen graph, one operator at a time."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from arm_passes.buckets.padding import arithmetic, windows  # noqa: F401  They register their rules.
from arm_passes.buckets.padding.ranges import CONVERSIONS, FINITE, HUGE, Range, hull, range_of, within
from arm_passes.buckets.padding.sizes import (
    Leak,
    Refusal,
    Size,
    never_shrinks,
    same,
    simplest,
    tabulate,
    varies,
)
from arm_passes.buckets.padding.values import (
    KEPT,
    RULES,
    Call,
    Rule,
    Value,
    constant_ranges,
    filled,
    place_of,
)
from arm_passes.model.exported import Model, export_like
from arm_passes.model.sizes import expression, user_placeholders
from arm_passes.symbolic.declared import affine, shape_env_of
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.torch_private import pytree, schema_of

# Not decomposed: their parts would compute indices from sizes, or give looser bounds than their own rules.
_KEPT_WHOLE = ("reflection_pad", "replication_pad", "upsample_nearest", "unfold.", "_safe_softmax")
_UNTAGGED_POINTWISE = {"hardtanh", "gelu", "elu", "leaky_relu"}


def _name(target: Any) -> str:
    return getattr(target, "__name__", "").partition(".")[0]


def _holds_tensors(node: fx.Node) -> bool:
    return any(map(torch.is_tensor, pytree.tree_leaves(node.meta.get("val"))))


def _rule_for(node: fx.Node, operands: list[Value]) -> tuple[Rule | None, tuple[str, ...]]:
    """The operator's rule, and those of its arguments that may vary with the input's size."""
    name, namespace = _name(node.target), getattr(node.target, "namespace", None)
    if name in CONVERSIONS:
        return arithmetic.pointwise if len(operands) == 1 else None, ()
    if namespace != "aten":
        return None, ()
    is_pointwise = torch.Tag.pointwise in node.target.tags or name in _UNTAGGED_POINTWISE  # type: ignore[union-attr]
    has_one_result = torch.is_tensor(node.meta["val"])
    return RULES.get(name, (arithmetic.pointwise if is_pointwise and has_one_result else None, ()))


class Graph:
    """``model`` in core ATen operators. ``shapes`` has every size that each axis of its inputs can take."""

    def __init__(self, model: Model, shapes: Mapping[str, tuple[Size, ...]]) -> None:
        table = torch.export.default_decompositions()
        for each in [each for each in table.keys() if each.__name__.startswith(_KEPT_WHOLE)]:  # noqa: SIM118
            table.pop(each)
        with torch.no_grad():
            # Decomposing can narrow the sizes of the program that it is given, so it gets a new export.
            exported = export_like(model, model.program.module(check_guards=False))
            self.program = exported.run_decompositions(table)
        self.inputs = dict(zip(user_placeholders(self.program), model.space.names, strict=True))
        self.progress = 0  # How many nodes the last walk got past.
        self.symbols: dict[Any, Size] = {}
        self._sizes: dict[Any, Size] = {}
        self._constants: dict[tuple[fx.Node, bool], Any] = {}
        axes = [
            (expression(size), given)
            for node, name in self.inputs.items()
            if name in shapes
            for size, given in zip(node.meta["val"].shape, shapes[name], strict=True)
        ]
        for expr, given in axes:
            if form := affine(expr):
                self.symbols.setdefault(form[0], simplest((given - form[2]) // form[1]))
        guards = getattr(shape_env_of(self.program.graph_module), "guards", ())
        equalities = [each.expr for each in guards if each.expr.is_Equality]
        claims = [*axes, *((each, True) for each in equalities if each.free_symbols <= self.symbols.keys())]
        if not all(same(tabulate(expr, self.symbols), due) for expr, due in claims):
            raise Refusal("the exported graph holds for only some of the sizes below the buckets")
        self._needed = self._needed_nodes()

    def _needed_nodes(self) -> list[fx.Node]:
        """The tensors whose values, not only their sizes, go into a result."""
        needed = {self.program.graph.output_node()}
        for node in reversed(self.program.graph.nodes):
            if _holds_tensors(node) and not needed.isdisjoint(node.users):
                needed.add(node)
        return [node for node in self.program.graph.nodes if node in needed and node.op != "output"]

    def _size(self, size: Any) -> Size:
        if not isinstance(size, SYMBOLIC):
            return size
        if (expr := size.node.expr) not in self._sizes:
            self._sizes[expr] = tabulate(expr, self.symbols)
        return self._sizes[expr]

    def _shape(self, tensor: torch.Tensor) -> list[Size]:
        shape = list(map(self._size, tensor.shape))
        if not all(map(never_shrinks, filter(varies, shape))):
            raise Leak("its result can be smaller for a larger input")
        return shape

    def follow(self, values: Mapping[str, float], masks: Mapping[str, float]) -> None:
        """Raises ``Refusal`` unless padding the inputs with ``values`` changes no kept result and no state.

        ``masks`` has the value that keeps a position, for each input that is a mask. The graph is followed
        twice. The first time, the masks keep everything, which tells how large an unmasked score is at least.
        """
        unmasked = self._walk(values, masks, None)
        found = self._walk(values, {}, unmasked)
        returned = self.program.graph.output_node().args[0]
        for spec, node in zip(self.program.graph_signature.output_specs, returned, strict=True):  # type: ignore[arg-type]
            if node not in found:
                if isinstance(node, fx.Node) and varies(self._size(node.meta.get("val"))):
                    raise Refusal("the model returns a number that depends on the input's size")
                continue
            for each in found[node].spoiled.values():
                raise Refusal(each.reason)
            if any(len(each) > 1 for each in found[node].layout):
                raise Refusal(f"{place_of(node)}: its result has padded positions between the kept ones")
            if spec.kind != OutputKind.USER_OUTPUT and len(found[node].ranges) > 1:
                raise Refusal(f"{place_of(node)}: it writes padded positions into {spec.target}")

    def _walk(
        self, values: Mapping[str, float], masks: Mapping[str, float], unmasked: dict[fx.Node, Any] | None
    ) -> dict[fx.Node, Any]:
        found: dict[fx.Node, Any] = {}
        placeholders = self.program.graph.find_nodes(op="placeholder")
        specs = dict(zip(placeholders, self.program.graph_signature.input_specs, strict=True))
        for node in self._needed:
            self.progress = len(found)
            key = (node, unmasked is None)
            if key in self._constants:
                found[node] = self._constants[key]
            elif node in self.inputs:
                name = self.inputs[node]
                found[node] = self._input(node, values.get(name, 0), masks.get(name), unmasked is None)
            elif node in specs:
                found[node] = self._stored(specs[node])
            else:
                try:
                    found[node] = self._step(node, found, unmasked)
                except Leak as leak:
                    raise Refusal(f"{place_of(node)}: {leak}") from None
            if getattr(found[node], "constant", None) is not None:
                self._constants[key] = found[node]
        return found

    def _input(self, node: fx.Node, padding: float, keep: float | None, is_unmasked: bool) -> Value:
        tensor = node.meta["val"]
        value = filled(self._shape(tensor), Range(padding, padding), tensor.dtype)
        kept = FINITE if keep is None else Range(keep, keep)
        if is_unmasked and keep is None and any(_name(each.target) == "embedding" for each in node.users):
            kept = Range(1, HUGE)  # A model can make its mask from its tokens, as in ``tokens != 0``.
        return replace(value, ranges={**value.ranges, KEPT: within(kept, tensor.dtype)})

    def _stored(self, spec: Any) -> Value:
        tensor = {**self.program.constants, **self.program.state_dict}[spec.target].detach()
        bounds = range_of(tensor)
        written = {each.target for each in self.program.graph_signature.output_specs}
        if spec.kind != InputKind.CONSTANT_TENSOR and spec.target in written:
            return filled(tensor.shape, within(hull([bounds, FINITE]), tensor.dtype), tensor.dtype)
        return replace(filled(tensor.shape, bounds, tensor.dtype), constant=tensor)

    def _step(self, node: fx.Node, found: dict[fx.Node, Any], unmasked: dict[fx.Node, Any] | None) -> Any:
        args, kwargs = fx.map_arg(
            (node.args, node.kwargs), lambda each: found.get(each) or self._size(each.meta.get("val"))
        )
        if node.target is operator.getitem:
            if args[1] >= len(args[0]):  # type: ignore[arg-type, operator]
                raise Refusal(f"{place_of(node.all_input_nodes[0])}: only its first result is followed")
            return args[0][args[1]]  # type: ignore[index]
        leaves = pytree.tree_leaves((args, kwargs))
        operands = [each for each in leaves if isinstance(each, Value)]
        tensors = pytree.tree_leaves(node.meta["val"])
        tags = getattr(node.target, "tags", ())
        if torch.Tag.nondeterministic_seeded in tags:
            raise Leak("its results are random")
        is_constant = bool(schema_of(node.target)) and all(each.constant is not None for each in operands)
        shapes = [self._shape(each) for each in tensors]
        is_dynamic = any(len(each.ranges) > 1 for each in operands) or any(
            map(varies, (*leaves, *(size for shape in shapes for size in shape)))
        )
        name, (function, sizes) = _name(node.target), _rule_for(node, operands)
        if function and (is_dynamic or not is_constant):
            named = {each.name: each.default_value for each in schema_of(node.target).arguments}
            named |= dict(zip(named, args, strict=False)) | kwargs
            if any(
                map(varies, pytree.tree_leaves([each for key, each in named.items() if key not in sizes]))
            ):
                raise Leak("it computes with the input's size, which padding changes")
            best = (unmasked or found).get(next(iter(node.all_input_nodes), node))
            call = Call(name, node.target, args, kwargs, named, shapes[0], tensors[0].dtype, best, node)
            try:
                results = result if isinstance(result := function(call), list) else [result]
            except Leak:
                if is_dynamic:
                    raise
                results = []
        elif is_dynamic:
            raise Leak("nothing is known about how it treats padded positions")
        else:
            results = []
        if not is_dynamic:  # Whatever a rule does not cover is the same in both runs.
            results += [filled(s, FINITE, x.dtype) for s, x in zip(shapes, tensors, strict=True)][
                len(results) :
            ]
        results = [_settled(each, x.dtype, operands) for each, x in zip(results, tensors, strict=False)]
        if is_constant and not name.startswith("empty") and not any(each.spoiled for each in results):
            computed = pytree.tree_leaves(node.target(*_largest(args), **_largest(kwargs)))  # type: ignore[operator]
            results = [replace(each, constant=x) for each, x in zip(results, computed, strict=False)]
            results = [replace(each, ranges=constant_ranges(each, unmasked is None)) for each in results]
        return results[0] if torch.is_tensor(node.meta["val"]) else results


def _settled(value: Value, dtype: torch.dtype, operands: list[Value]) -> Value:
    """Tightens the bounds on kept positions, assuming that finite inputs give no NaN or infinity there."""
    ranges = {region: within(each, dtype) for region, each in value.ranges.items()}
    low, high, _ = ranges[KEPT]
    if low != high and all(each.ranges[KEPT].is_finite for each in operands):
        low, high = max(low, -HUGE), min(high, HUGE)
    return replace(value, ranges={**ranges, KEPT: Range(low, high)}, dtype=dtype)


def _largest(arguments: Any) -> Any:
    """Real ``arguments`` of an operator, for the largest sizes."""

    def real(each: Any) -> Any:
        if isinstance(each, Value):
            return each.constant
        return np.ravel(each)[-1].item() if varies(each) else each

    return pytree.tree_map(real, arguments)
