"""The traversal that these workarounds share, and which of vela's fusions take place."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import dtype_of, first_input, is_tensor
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    axis_of,
    copied,
    is_u85,
    kind_of,
    listed,
    readers_of,
    reads_of,
    sizes_of,
    source_of,
    squeezed,
)

ACTIVATIONS = ("CLAMP", "TABLE")
ELEMENTWISE = {"RESCALE", "ABS", "ADD", "SUB", "MUL", "NEGATE", "MAXIMUM", "MINIMUM", "SELECT"}
ELEMENTWISE |= {"EQUAL", "GREATER", "GREATER_EQUAL"}
_TAKE_A_SCALE_ON_THE_U55 = {*CONVOLUTIONS, "MATMUL", "REDUCE_SUM", "TABLE"}
_TAKE_NO_SCALE_ON_THE_U85 = {"CONV3D", "TRANSPOSE_CONV2D", "SELECT", "TRANSPOSE", "REVERSE", "SLICE"}
_TAKE_NO_SCALE_ON_THE_U85 |= {"CONCAT", "PAD", "TILE"}
_FIXED_SHIFTS = {torch.int8: 2.0**19, torch.int16: 2.0**14}  # Of the U55's adder.


class CopyOperands(GraphPass):
    """Gives an operator a copy of each operand that it would get wrongly otherwise."""

    readers: ClassVar[Collection[str] | None] = None
    """The kinds of operator to ask about; None for all."""

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        raise NotImplementedError

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        copies: dict[Node, Node] = {}
        for reader in list(module.graph.nodes):
            if self.readers is not None and kind_of(reader) not in self.readers:
                continue
            for operand in filter(is_tensor, reader.all_input_nodes):
                if self.needs_copy(operand, reader):
                    if operand not in copies:
                        copies[operand] = copied(Builder(reader, fake_mode), operand)
                    reader.replace_input_with(operand, copies[operand])
        return bool(copies)


def is_join(node: Node) -> bool:
    """Whether vela writes this tensor in parts."""
    return kind_of(node) in ("CONCAT", "PAD", "TILE") and sizes_of(node) != sizes_of(first_input(node))


def writes_in_place(operand: Node, join: Node) -> bool:
    """Whether vela has the source of ``operand`` write straight into its part of ``join``."""
    source = source_of(operand)
    if not is_join(join) or squeezed(source) != squeezed(operand) or readers_of(source) != [join]:
        return False
    if kind_of(join) == "CONCAT":
        return join.args[0].count(operand) == 1  # type: ignore[union-attr, arg-type]
    return kind_of(join) == "PAD"


def producer_for(node: Node) -> Node | None:
    """The operator before ``node``, if nothing else reads it. A ``RESCALE`` counts as part of its source."""
    source = source_of(first_input(node))
    if readers_of(source) != [node]:
        return None
    return producer_for(source) if kind_of(source) == "RESCALE" else source


def before_activations(node: Node | None) -> Node | None:
    """The operator into which vela fuses the activations and rescales that end with ``node``."""
    while node is not None and kind_of(node) in (*ACTIVATIONS, "RESCALE"):
        node = producer_for(node)
    return node


def count_uses(node: Node) -> int:
    """An operator that takes ``node`` twice counts twice."""
    return sum(max(reader.args.count(operand), 1) for reader, operand in reads_of(node))


def is_reshaped_reduction(node: Node) -> bool:
    """Whether vela reshapes or splits this reduction.

    The NPU reduces only the width of one image, and the U85 its height too.
    """
    if kind_of(node) not in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "ARGMAX"):
        return False
    if kind_of(node) == "REDUCE_MIN" and not is_u85():  # There it stands between two subtractions.
        return False
    x, axis = first_input(node), axis_of(node)
    is_native = len(sizes_of(x)) - axis in ((2, 3) if is_u85() else (2,)) and len(squeezed(x)) <= 3
    return not is_native or sizes_of(x)[axis] > 2**15


def single_scale(node: Node) -> float | None:
    """Of a ``RESCALE`` that has one for all channels."""
    scales = listed(node.args[2]) if kind_of(node) == "RESCALE" else []
    return scales[0] if len(scales) == 1 else None


def _is_cloned(rescale: Node) -> bool:
    """Whether vela repeats this ``RESCALE`` for each use of the next one, as for the ``d`` of ``d * d``."""
    return any(kind_of(each) == "RESCALE" and count_uses(each) > 1 for each in readers_of(rescale))


def _loses_its_scale(node: Node) -> bool:
    """Whether the U55 keeps the ``RESCALE`` after this int32 operator apart, because an operand is shared.

    Vela repeats a shared ``RESCALE`` for each use, but fuses the copies only after it has dealt with the one
    that follows. By itself, an int32 operator takes only a shift.
    """
    sources = map(source_of, node.all_input_nodes)
    is_shared = any(kind_of(each) == "RESCALE" and count_uses(each) > 1 for each in sources)
    scales = filter(None, map(single_scale, readers_of(node)))
    return is_shared and any(math.frexp(scale)[0] != 0.5 for scale in scales)


def _takes_narrow_operands(node: Node) -> bool:
    """Whether the U55 computes this int32 operator, with the rescales around it, in one operation."""
    sources, kind = [source_of(each) for each in node.all_input_nodes], kind_of(node)
    scales = [scale for each in sources if (scale := single_scale(each)) is not None]
    if not scales or len(scales) < len(sources) or (kind == "MUL" and node.args[0] is node.args[1]):
        return False
    dtype, *others = {dtype_of(first_input(each)) for each in sources}
    if others or dtype not in _FIXED_SHIFTS:
        return False
    after = [single_scale(each) for each in readers_of(node)]
    if set(scales) == {1.0}:
        return kind in ("ADD", "SUB", "MUL", "REDUCE_SUM") or after == [1.0]
    if (
        kind not in ("ADD", "SUB")
        or len(after) > 1
        or after == [None]
        or _loses_its_scale(node)
        or any(map(_is_cloned, readers_of(node)))
    ):
        return False
    is_simple = all(scale % 1 == 0 and scale < 2**15 for scale in scales)
    return is_simple or min(scales) < max(scales) == _FIXED_SHIFTS[dtype]


def is_unfused_rescale(node: Node) -> bool:
    """Whether this is a ``RESCALE`` that vela keeps as an operation of its own."""
    if kind_of(node) != "RESCALE":
        return False
    source = source_of(first_input(node))
    if dtype_of(source) != torch.int32:
        is_widening = dtype_of(node) == torch.int32
        return not (is_widening and (is_u85() or all(map(_takes_narrow_operands, readers_of(node)))))
    if is_u85():
        takes_scale = kind_of(source) not in _TAKE_NO_SCALE_ON_THE_U85
    else:
        is_narrow = _takes_narrow_operands(source) and not _loses_its_scale(source)
        takes_scale = is_narrow or kind_of(source) in _TAKE_A_SCALE_ON_THE_U55
    return readers_of(source) != [node] or not takes_scale
