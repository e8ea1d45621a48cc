"""Before quantization: ``softmax(x.masked_fill(m, -inf))``, and other ways to mask with a huge value
-> the same function of ``x`` and the boolean mask, in which no tensor holds that value

Stock puts -256 in its place. That takes most of the 8 bits, and is wrong where real values are that large,
where a whole row is masked, and where the value reaches a result. This pass follows each fill through the
operators that have a rule below. Any other operator reads the original tensor; see ``infinities.py``.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import CASTS, COPIES, JOINS, PADS
from arm_passes.passes.base.known_values import KnownValues, add_attribute
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    is_float,
    is_tensor,
    operands,
    operator_of,
    result_of,
    shape_of,
)
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.constants.tabulate import Tables
from arm_passes.passes.masks.infinities import LAYERS, MOVING, holders_from_state, is_mask_value, mask_values
from arm_passes.passes.masks.masked_elementwise import FILLED, POINTWISE, ElementwiseRules
from arm_passes.passes.masks.masked_values import Mask, MaskBuilder, Masked, attend
from arm_passes.upstream.arm import DISALLOW_TFA
from arm_passes.upstream.torch_private import real_tensors


class _Follower(ElementwiseRules):
    """Follows mask values through a graph. Each rule returns a node's ``Masked`` result, or None."""

    def __init__(self, module: GraphModule, fake_mode: Any) -> None:
        self.module, self.fake_mode, self.known = module, fake_mode, KnownValues(module)
        self.masked: dict[Node, Masked] = {}

    def visit(self, node: Node) -> None:
        self.build = Builder(node, self.fake_mode, aten)
        self.masks, name = MaskBuilder(self.build), operator_of(node)
        inputs = [each for each in node.all_input_nodes if each in self.masked]
        if name in LAYERS or name.endswith("_like"):
            for each in (each for each in inputs if name not in LAYERS or self.is_spent(self.masked[each])):
                node.replace_input_with(each, self.masks.whole(self.masked[each].rest, each))
        if node.op == "get_attr" and node in self.known and is_float(node):
            result = self.constant(node)
        elif name in FILLED:
            result = self.read(node) if self.read(node).fills else None
        elif name in _RULES and (inputs or any(map(is_mask_value, operands(node).values()))):
            is_plain = not any(isinstance(each, torch.SymFloat) for each in operands(node).values())
            result = _RULES[name](self, node) if is_plain and not node.meta.get(DISALLOW_TFA) else None
        else:
            return
        if result is not None and is_tensor(node) and (not is_float(node) or dtype_of(node) == torch.float32):
            self.record(node, result)

    def is_spent(self, x: Masked) -> bool:
        """Whether a reduction has removed the fills of ``x``, so that a layer may read the rest.

        A mask that comes from the inputs is taken to leave something of each row. A layer would make NaN of
        a row that it covers, or numbers far outside any calibrated range.
        """
        if not x.is_reduced:
            return False
        tables = Tables(self.module, Store(self.module, None), self.fake_mode)
        return not any(tables.is_ever_true(m) if isinstance(m, Node) else m for m in x.fills.values())

    def record(self, node: Node, result: Masked) -> None:
        if result.is_reduced or not result.fills:
            joined = self.masks.joined(result, node)
            node.replace_all_uses_with(joined)
            node = joined
        if result.fills:
            self.masked[node] = result

    def constant(self, node: Node) -> Masked | None:
        def attribute(value: torch.Tensor) -> Node:
            return add_attribute(self.build, value, f"_{node.name}_part")

        with real_tensors():
            data = self.known[node].detach()
            masks = {value: data == value for value in mask_values(data)}
            if not masks or self.known[node].requires_grad:
                return None
            rest = data.masked_fill(torch.stack(list(masks.values())).any(0), 0)
            fills: dict[float, Mask] = {v: bool(mask.all()) or attribute(mask) for v, mask in masks.items()}
            return Masked(attribute(rest) if rest.any() else None if True in fills.values() else 0.0, fills)

    def move(self, node: Node) -> Masked | None:
        x, name = first_input(node), operator_of(node)
        if x not in self.masked or not is_float(node):
            return None
        if name == "dropout" and operands(node)["train"]:
            return None
        if name in COPIES | CASTS | {"detach_", "dropout", "expand"}:
            return self.masked[x]
        target = aten.reshape.default if name == "view" else node.target
        return self.masks.mapped(
            self.masked[x], x, lambda part: self.build(target, part, *node.args[1:], **node.kwargs)
        )

    def concatenate(self, node: Node) -> Masked:
        tensors, axis = operands(node).values()
        parts = list(map(self.read, tensors))

        def joined(values: list[Any]) -> Node:
            return self.build(node.target, list(map(self.masks.whole, values, tensors)), axis)

        values = dict.fromkeys(value for each in parts for value in each.fills)
        fills: dict[float, Mask] = {v: joined([each.fills.get(v, False) for each in parts]) for v in values}
        return Masked(
            joined([each.rest for each in parts]), fills, all(x.is_reduced for x in parts if x.fills)
        )

    def pad(self, node: Node) -> Masked | None:
        x, value = first_input(node), operands(node)["value"]
        if operands(node).get("mode", "constant") != "constant" or not isinstance(value or 0, int | float):
            return None

        def padded(part: Any, number: Any) -> Node:
            return self.build(aten.constant_pad_nd.default, self.masks.whole(part, x), node.args[1], number)

        inner, border = self.read(x), self.read(value or 0)
        fills: dict[float, Mask] = {
            v: padded(inner.fills.get(v, False), v in border.fills) for v in inner.fills | border.fills
        }
        return Masked(padded(inner.rest, border.rest or 0), fills, inner.is_reduced and not border.fills)

    def select(self, node: Node) -> Masked | None:
        named = operands(node)
        names = ("condition", "self", "other") if "condition" in named else ("mask", "value", "self")
        mask, chosen, other = (named.get(each) for each in names)
        if not is_float(node) or not all(is_float(x) or isinstance(x, int | float) for x in (chosen, other)):
            return None
        return self.masks.where(mask, self.read(chosen), self.read(other))  # type: ignore[arg-type]

    def _added(self, mask: Node, scores: Node) -> Masked:
        given = self.masked[mask]
        rest = self.masks.call(aten.add.Tensor, scores, given.rest) if given.rest else scores
        return Masked(rest, given.fills)

    def biased_product(self, node: Node) -> Masked | None:
        bias, left, right, beta, alpha = operands(node).values()
        if (beta, alpha) != (1, 1) or left in self.masked or right in self.masked:
            return None
        return self._added(bias, self.build(aten.bmm.default, left, right))

    def attention(self, node: Node) -> Masked | None:
        mask = operands(node)["attn_mask"]
        if [each for each in node.all_input_nodes if each in self.masked] != [mask]:
            return None
        if operands(node)["dropout_p"] or max(self.masked[mask].fills) > 0:
            return None
        return Masked(attend(node, self.build, lambda scores: self._added(mask, scores)), {})

    def softmax(self, node: Node) -> Masked | None:
        x = first_input(node)
        if not shape_of(x) or max(self.masked[x].fills) > 0:
            return None
        return Masked(self.masks.softmax(self.masked[x], x, operands(node)["dim"] % len(shape_of(x))), {})

    def extreme(self, node: Node) -> Masked | None:
        """A maximum, minimum or max pool. The result holds a fill only where all its inputs were masked."""
        x, masks, build, name = first_input(node), self.masks, self.build, operator_of(node)
        given, is_maximum, rank = self.masked[x], "max" in name, len(shape_of(x))
        result = node if is_tensor(node) else result_of(node)
        if not rank or result is None or any((value > 0) == is_maximum for value in given.fills):
            return None
        axes = [rank - 2, rank - 1] if "pool" in name else reduced_axes(node)

        def reduced(values: Node) -> Node:
            if "pool" in name:
                return build.again(node, self=values)
            target = aten.amax.default if is_maximum else aten.amin.default
            return build(target, values, axes, operands(node)["keepdim"])

        def anywhere(mask: Mask) -> Mask:
            if "pool" in name:
                return build(aten.gt.Scalar, reduced(masks.whole(masks.choose(mask, 1.0, 0.0), x)), 0.5)
            found = masks.anywhere(mask, axes, rank)
            for axis in () if operands(node)["keepdim"] else axes[::-1]:
                found = build(aten.squeeze.dim, found, axis) if isinstance(found, Node) else found
            return found

        fills, better = [], masks.unfilled(given)
        empty = masks.negated(anywhere(better))
        *finite, last = sorted(given.fills, key=abs)
        for value in finite:
            fills.append((value, masks.both(empty, found := anywhere(given.fills[value]))))
            empty = masks.both(empty, masks.negated(found))
        values = reduced(masks.neutral(given, x, axes, least=is_maximum))
        self.record(result, Masked(values, masks.gathered([*fills, (last, empty)]), is_reduced=True))
        return None


_RULES: dict[str, Callable[[_Follower, Node], Masked | None]] = {
    **dict.fromkeys((*MOVING, *CASTS), _Follower.move),
    **dict.fromkeys(
        (*POINTWISE, "isfinite", "isinf", "isneginf", "isposinf", "nan_to_num"), _Follower.pointwise
    ),
    **dict.fromkeys(("maximum", "minimum"), _Follower.binary),
    **dict.fromkeys(("masked_fill", "where"), _Follower.select),
    **dict.fromkeys(JOINS, _Follower.concatenate),
    **dict.fromkeys(PADS, _Follower.pad),
    **dict.fromkeys(("softmax", "_safe_softmax"), _Follower.softmax),
    **dict.fromkeys(("amax", "amin", "max", "max_pool2d", "min"), _Follower.extreme),
    "baddbmm": _Follower.biased_product,
    "scaled_dot_product_attention": _Follower.attention,
}


class SeparateMaskFillsPass(GraphPass):
    """Keeps infinite and huge fills out of the tensors that are quantized."""

    def is_due(self, module: GraphModule) -> bool:
        return any(map(is_float, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        follower, nodes = _Follower(module, fake_mode), list(module.graph.nodes)
        unknown = holders_from_state(module)  # The rules take each unmasked operand to be small.
        for node in (each for each in nodes if each not in unknown):
            follower.visit(node)
        return len(nodes) != len(module.graph.nodes)
