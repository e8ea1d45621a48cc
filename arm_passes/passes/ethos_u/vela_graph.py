"""A finished TOSA graph as vela sees it, and the nodes that the workarounds add to one.

Vela's first step is to remove each ``RESHAPE``, so operators with one between them are neighbours to it.
"""

from typing import Any, NamedTuple

import torch.nn.functional as F
from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.constants import changed_weights
from arm_passes.passes.base.nodes import first_input, operands, operator_of, shape_of, weight_zero
from arm_passes.passes.base.slices import shape_constant
from arm_passes.upstream.arm import current_spec, tosa
from arm_passes.upstream.older_releases import LATE_TOSA_NAMES

LONGEST_AXIS = 65_536
CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D")
POOLS = ("AVG_POOL2D", "MAX_POOL2D")


def kind_of(node: Node) -> str:
    """TOSA's name for the operator, or "output"."""
    name = "output" if node.op == "output" else operator_of(node)
    return LATE_TOSA_NAMES.get(name, name)


def is_u85() -> bool:
    """False for the U55 and the U65, which have the same operators."""
    return not current_spec().is_U55_subset


def sizes_of(node: Node) -> list[int]:
    return list(map(int, shape_of(node)))


def squeezed(node: Node) -> list[int]:
    """The shape without its leading ones, which is how vela compares shapes."""
    sizes = sizes_of(node)
    return sizes[next((axis for axis, size in enumerate(sizes) if size > 1), len(sizes)) :]


def axis_of(reduction: Node) -> int:
    named = operands(reduction)
    axis = named.get("axis", named.get("dim"))
    return (axis[0] if isinstance(axis, list | tuple) else axis) % len(shape_of(first_input(reduction)))  # type: ignore[operator]


def is_reshape(node: Node) -> bool:
    return kind_of(node) in ("RESHAPE", "IDENTITY")


def source_of(node: Node) -> Node:
    """The operator that computes the values of ``node``."""
    return source_of(first_input(node)) if is_reshape(node) else node


def reads_of(node: Node) -> list[tuple[Node, Node]]:
    """Each reader of the values of ``node``, with the operand through which it gets them."""
    return [read for user in node.users for read in (reads_of(user) if is_reshape(user) else [(user, node)])]


def readers_of(node: Node) -> list[Node]:
    return [reader for reader, _ in reads_of(node)]


def listed(argument: Any) -> list[int]:
    """The values of an argument that may be a ``CONST_SHAPE``."""
    return list(argument.args[0] if isinstance(argument, Node) else argument)  # type: ignore[arg-type]


class Window(NamedTuple):
    """Of a 2-D convolution or pool. Pairs are (y, x), and ``pad`` is (top, bottom, left, right)."""

    kernel: list[int]
    stride: list[int]
    pad: list[int]
    dilation: list[int]

    @property
    def span(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True)]


def window_of(node: Node) -> Window:
    """As vela simplifies it: a stride is 1 along an output of size 1, and a dilation along a kernel of 1."""
    if kind_of(node) in POOLS:
        named, dilation = operands(node), [1, 1]
        kernel, stride, pad = (listed(named[name]) for name in ("kernel", "stride", "pad"))
    else:
        weights, (stride, pad, dilation) = sizes_of(node.args[1]), map(listed, node.args[3:6])  # type: ignore[arg-type]
        kernel = weights[1:3] if kind_of(node) == "CONV2D" else weights[:2]
    return Window(
        kernel,
        [step if size > 1 else 1 for step, size in zip(stride, sizes_of(node)[1:3], strict=True)],
        pad,
        [gap if size > 1 else 1 for gap, size in zip(dilation, kernel, strict=True)],
    )


def absorbed_pad(node: Node) -> Node | None:
    """The ``PAD`` before ``node`` that vela may turn into the padding of this convolution."""
    if kind_of(node) not in CONVOLUTIONS or any(window_of(node).pad):
        return None
    pad = source_of(first_input(node))
    if kind_of(pad) != "PAD" or operands(pad)["value"] or len(amounts := listed(pad.args[1])) != 8:
        return None
    limits = [1, 1, *(span for span in window_of(node).span for _ in range(2)), 1, 1]
    return pad if all(amount < limit for amount, limit in zip(amounts, limits, strict=True)) else None


def is_in_blocks(node: Node) -> bool:
    """Whether vela splits this convolution or pool, since the NPU cannot take its window or its input."""
    window = window_of(node)
    return (
        max(window.stride) > 3 or max(window.dilation) > 2 or max(sizes_of(first_input(node))) > LONGEST_AXIS
    )


def is_depthwise(node: Node) -> bool:
    """Vela makes an ordinary convolution of one with a single input channel and several output channels."""
    if kind_of(node) != "DEPTHWISE_CONV2D":
        return False
    return sizes_of(first_input(node))[-1] > 1 or sizes_of(node)[-1] == 1


def multiplies_depth(node: Node) -> bool:
    return is_depthwise(node) and sizes_of(node)[-1] > sizes_of(first_input(node))[-1]


def divides_apart(node: Node) -> bool:
    """Whether this is an average pool that vela turns into a sum, a product and a shift."""
    if kind_of(node) != "AVG_POOL2D":
        return False
    window = window_of(node)
    return any(window.pad) and (max(window.kernel) > 8 or max(window.stride) > 3)


def reshaped(build: Builder, x: Node, shape: list[int]) -> Node:
    return x if sizes_of(x) == shape else build(tosa.RESHAPE.default, x, shape_constant(build, shape))


def sliced(build: Builder, x: Node, axis: int, part: range) -> Node:
    starts, sizes = [0] * len(shape_of(x)), sizes_of(x)
    starts[axis], sizes[axis] = part.start, len(part)
    return build(tosa.SLICE.default, x, shape_constant(build, starts), shape_constant(build, sizes))


def with_zeros(program: ExportedProgram, conv: Node, amounts: list[int]) -> Node:
    """A new constant: the weight of ``conv`` with zeros around it. ``amounts`` are as for ``F.pad``."""
    return changed_weights(program, conv.args[1], lambda data: F.pad(data, amounts, value=weight_zero(conv)))


def parts_of(length: int, most: int) -> list[range]:
    return [range(start, min(start + most, length)) for start in range(0, length, most)]


def copied(build: Builder, x: Node) -> Node:
    """``x`` in memory of its own. A ``CONCAT`` of one tensor is the one copy that vela never removes."""
    return build(tosa.CONCAT.default, [x], axis=0)
