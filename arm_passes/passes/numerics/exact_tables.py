"""A function of 16-bit activations that TOSA's ``TABLE`` would get wrong
-> a look-up among its results for all 65,536 inputs

A 16-bit ``TABLE`` has 513 entries, and draws straight lines between them. For a function that bends sharply
within 128 steps, as a softmax's ``exp`` and ``reciprocal`` and a norm's ``rsqrt`` do, that is hundreds of
steps off. The look-up takes 128 KB. Declined: such a function on the U55 and U65, which have no ``GATHER``.
"""

import math

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.nodes import dtype_of, first_input, shape_of
from arm_passes.passes.base.quantized import is_between_q_and_dq
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import gathered
from arm_passes.upstream.arm import TABLE_OPERATORS, aten_op, current_spec, edge, tosa
from arm_passes.upstream.torch_private import real_tensors

_HALF, _SEGMENT = 2**15, 128
_MOST_STEPS = 1.5


def _exact_table(node: Node) -> torch.Tensor | None:
    """The result for each input, from the lowest up; None if interpolating is good enough."""
    if len(node.all_input_nodes) != 1 or not is_between_q_and_dq(node):
        return None
    source, parameters = first_input(node), {user.args[1:6] for user in node.users}
    if dtype_of(first_input(source)) != torch.int16 or len(parameters) != 1:
        return None
    step, zero_point, least, most, dtype = parameters.pop()
    with real_tensors():
        grid = (torch.arange(-_HALF, _HALF + 1) - source.args[2]) * source.args[1]  # type: ignore[operator]
        real = aten_op(node.target)(grid, *node.args[1:], **node.kwargs)
        exact = ((real * (1 / step)).round().nan_to_num(0) + zero_point).clamp(least, most)  # type: ignore[operator, arg-type]
        ends, share = exact[::_SEGMENT, None], torch.arange(_SEGMENT) / _SEGMENT
        lines = torch.lerp(ends[:-1], ends[1:], share).flatten()
        is_wrong = ((lines - exact[:-1]).abs() > _MOST_STEPS) & ~real[:-1].isnan()
        return exact[:-1].to(dtype).reshape(1, -1, 1) if is_wrong.any() else None  # type: ignore[call-overload]


class ExactTablesPass(Rewrite):
    """Replaces a 16-bit function that interpolates badly by a ``GATHER`` from all of its results."""

    targets = TABLE_OPERATORS

    def decide(self, node: Node) -> Answer:
        if _exact_table(node) is None:
            return LEAVE
        if current_spec().is_U55_subset:
            raise Declined(
                "a 16-bit table is too coarse for it, and this target has no GATHER; use 8 bits here"
            )
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, count = first_input(first_input(node)), math.prod(shape_of(node))
        in_int32 = build.view(build(tosa.RESCALE.default, x, torch.int32, [1.0], 0, 0), [count])
        index = build(edge.add.Tensor, in_int32, build.constant(_HALF, torch.int32))
        table = add_constant(self.exported_program, "table", lambda: _exact_table(node))  # type: ignore[arg-type, return-value]
        result = build.view(gathered(build, table, 1, index), shape_of(node))
        for user in list(node.users):
            user.replace_all_uses_with(result)
            user.graph.erase_node(user)
        return node
