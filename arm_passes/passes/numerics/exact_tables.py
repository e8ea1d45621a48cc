"""A function of 16-bit activations that TOSA's ``TABLE`` would get wrong
-> a ``TABLE`` for the inputs that it gets right, and a look-up among the exact results for the others

A 16-bit ``TABLE`` draws straight lines between 513 knots. For a function that bends sharply within 128 steps,
as ``reciprocal`` and ``rsqrt`` do, that is hundreds of steps off. The look-up takes two bytes for each input
that it covers, and many cycles for each element. Declined: such a function on the U55 and U65, which have no
``GATHER``.

Stock also fails, or fills its table wrongly, where 8 and 16 bits meet at the function or at a layer before
it, where the input does not use the whole range of int16, and where every result rounds to zero. This pass
builds those tables too.
"""

import math

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.interpolation import HALF, SEGMENT, codes, evaluate, misses, rounded
from arm_passes.passes.base.nodes import dtype_of, first_input, operands, operator_of, shape_of
from arm_passes.passes.base.quantized import is_between_q_and_dq
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import gathered
from arm_passes.upstream.arm import DEQUANTIZE, TABLE_OPERATORS, current_spec, edge, tosa
from arm_passes.upstream.torch_private import real_tensors

_LAYERS = ("bmm", "convolution", "linear", "mm")


def _dtypes(node: Node) -> tuple[torch.dtype, torch.dtype] | None:
    """Those of the input and the result, if ``node`` is a function of one quantized tensor."""
    if len(node.all_input_nodes) != 1 or not is_between_q_and_dq(node):
        return None
    if len({user.args[1:6] for user in node.users}) != 1:
        return None
    source, result = operands(first_input(node))["dtype"], dtype_of(next(iter(node.users)))
    is_known = source == torch.int16 or (source == torch.int8 and result in (torch.int8, torch.int16))
    return (source, result) if is_known else None


def _exact(node: Node) -> torch.Tensor:
    """The result for each of the 16-bit ``codes``."""
    source, result = operands(first_input(node)), next(iter(node.users))
    inputs = codes() if source["dtype"] == torch.int16 else codes() // SEGMENT
    return rounded(evaluate(node, (inputs - source["zero_point"]) * source["scale"]), *result.args[1:5])  # type: ignore[arg-type]


def _window(node: Node) -> range:
    """The positions among the ``codes`` that need the look-up. It starts and ends at a knot."""
    if operands(first_input(node))["dtype"] != torch.int16:  # Each int8 gets a knot of its own.
        return range(0)
    with real_tensors():
        wrong = misses(_exact(node))
        if not len(wrong):
            return range(0)
        first, last = int(wrong[0]) // SEGMENT, int(wrong[-1]) // SEGMENT
    # With a segment to spare on each side, no line across the window is too steep.
    return range(max(first - 1, 0) * SEGMENT, min((last + 2) * SEGMENT, 2 * HALF))


def _follows_change_of_width(node: Node, dtype: torch.dtype) -> bool:
    """Stock traces a layer's result in the dtype of its input, and so mistakes that of all that follows."""
    other = torch.int8 if dtype == torch.int16 else torch.int16
    while node.all_input_nodes:
        node, reader = first_input(node), node
        if operator_of(reader) in _LAYERS and node.target == DEQUANTIZE and operands(node)["dtype"] == other:
            return True
    return False


def _is_beyond_stock(node: Node, before: torch.dtype, after: torch.dtype) -> bool:
    """Whether stock would fill the table of ``node`` wrongly."""
    source = operands(first_input(node))
    is_narrowed = source["quant_max"] - source["quant_min"] < 2 * HALF - 2
    if not before == after == torch.int16:
        return {before, after} == {torch.int8, torch.int16}
    with real_tensors():  # Stock takes the logarithm of the largest knot.
        return is_narrowed or not _exact(node)[::SEGMENT].any()


class ExactTablesPass(Rewrite):
    """Replaces a 16-bit function that interpolates badly by a ``GATHER`` from all of its results."""

    targets = TABLE_OPERATORS

    def decide(self, node: Node) -> Answer:
        if (dtypes := _dtypes(node)) is None:
            return LEAVE
        if (window := _window(node)) and current_spec().is_U55_subset:
            raise Declined(
                "a 16-bit table is too coarse for it, and this target has no GATHER; use 8 bits here"
            )
        is_due = window or _is_beyond_stock(node, *dtypes) or _follows_change_of_width(node, dtypes[0])
        return REWRITE if is_due else LEAVE

    def _interpolated(self, node: Node, build: Builder, x: Node, window: range, dtype: torch.dtype) -> Node:
        with real_tensors():
            knots = _exact(node)[::SEGMENT].nan_to_num(0)
            if window:
                first, last = window.start // SEGMENT, window.stop // SEGMENT
                knots[first : last + 1] = torch.linspace(knots[first], knots[last], last + 1 - first)
        table = add_constant(self.exported_program, "knots", lambda: knots.to(torch.int16))
        spread = 1.0 if dtype_of(x) == torch.int16 else float(SEGMENT)
        lines = build(tosa.TABLE.default, build(tosa.RESCALE.default, x, torch.int16, [spread], 0, 0), table)
        return build(tosa.RESCALE.default, lines, dtype, [1 / SEGMENT], 0, 0)

    def _looked_up(self, node: Node, build: Builder, index: Node, window: range, dtype: torch.dtype) -> Node:
        with real_tensors():
            values = _exact(node)[window.start : window.stop].nan_to_num(0).to(dtype).reshape(1, -1, 1)
        table = add_constant(self.exported_program, "table", lambda: values)
        flat = build.view(index, [math.prod(shape_of(node))])
        return build.view(gathered(build, table, 1, flat), shape_of(node))

    def _values(self, node: Node, build: Builder, window: range, dtype: torch.dtype) -> Node:
        x, rank = first_input(first_input(node)), len(shape_of(node))
        if not window:
            return self._interpolated(node, build, x, window, dtype)
        if len(window) > HALF or dtype not in (torch.int8, torch.int16):
            window = range(2 * HALF)
        in_int32 = build(tosa.RESCALE.default, x, torch.int32, [1.0], 0, 0)
        index = build(edge.add.Tensor, in_int32, build.constant(HALF - window.start, torch.int32, rank))
        if len(window) == 2 * HALF:
            return self._looked_up(node, build, index, window, dtype)
        inside = build(edge.maximum.default, index, build.constant(0, torch.int32, rank))
        inside = build(edge.minimum.default, inside, build.constant(len(window) - 1, torch.int32, rank))
        return build(
            edge.where.self,
            build(edge.eq.Tensor, inside, index),
            self._looked_up(node, build, inside, window, dtype),
            self._interpolated(node, build, x, window, dtype),
        )

    def rewrite(self, node: Node, build: Builder) -> Node:
        source, window = first_input(node), _window(node)
        before, after = operands(source)["dtype"], dtype_of(next(iter(node.users)))
        if window or _is_beyond_stock(node, before, after):
            result = self._values(node, build, window, after)
            for user in list(node.users):
                user.replace_all_uses_with(result)
                user.graph.erase_node(user)
        else:
            typed = build(tosa.RESCALE.default, first_input(source), before, [1.0], 0, 0)
            node.replace_input_with(source, build(DEQUANTIZE, typed, *source.args[1:], **source.kwargs))
        return node
