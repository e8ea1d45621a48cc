"""``arange(start, end, step)`` with a size among its bounds
-> a slice of the constant ``arange`` that covers every size in the declared range

Stock computes ``arange`` ahead of time, which needs concrete bounds.
"""

from torch.fx import Node

from arm_passes.passes.base.constants import LONGEST_TABLE
from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import edge


def table_layout(node: Node) -> tuple[float, Size, int] | None:
    """The table's first value, where ``node`` starts in it, and its length; None if no table serves."""
    named, (count,) = operands(node), shape_of(node)
    start, step = named["start"], named["step"]
    if not isinstance(step, int | float):
        return None
    if isinstance(start, int | float):
        return start, 0, bounds(count)[1]
    if abs(step) != 1 or not start.node.is_int():
        return None
    first = bounds(start)[step < 0]
    offset = (start - first) * int(step)
    return first, offset, bounds(offset + count)[1]


class DecomposeDynamicArangePass(Rewrite):
    """Turns a dynamic ``arange`` into a slice of a constant."""

    targets = (edge.arange.start_step,)

    def decide(self, node: Node) -> Answer:
        if not touches_dynamic(node):
            return LEAVE
        if (layout := table_layout(node)) is None:
            raise Declined("its step varies, or its start does and its step is not 1")
        if layout[2] > LONGEST_TABLE:
            raise Declined(
                f"it is stored as a table, which needs a declared maximum of at most {LONGEST_TABLE}"
            )
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        (first, offset, length), step = table_layout(node), operands(node)["step"]  # type: ignore[misc]
        # Half a step short of the end, so that rounding cannot add an element.
        end = first + length * step if isinstance(step, int) else first + (length - 0.5) * step
        table = build.inheriting(edge.arange.start_step, first, end, step, **node.kwargs)
        return build(edge.slice_copy.Tensor, table, 0, offset, offset + shape_of(node)[0])
