"""Which operators exir keeps whole for the delegate, and what becomes of one left on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from arm_passes.lowering.boundaries import TAG
from arm_passes.passes.rewrite import Builder, first_input, operands, shape_of, tracing
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import aten_op, edge
from arm_passes.upstream.exir import set_graph_module


def _float_instance(target: Any) -> Node:
    """An unquantized call of ``target``, such as a decomposition might yet produce."""
    graph = Graph()
    x = graph.placeholder("x")
    node = graph.call_function(target, (x, [1], [0]))
    for each in (x, node, graph.call_function(torch.ops.aten.neg.default, (node,))):
        each.meta["val"] = x.meta.get("val", _FLOAT_TENSOR)
    return node


_FLOAT_TENSOR = torch._subclasses.FakeTensorMode().from_tensor(torch.empty(2))
# Whether Arm keeps these depends on their arguments, and no decomposition produces them.
_CASE_BY_CASE = (torch.ops.aten.roll.default,)


def uniformly_kept(
    program: ExportedProgram, targets: list[Any], keeps: Callable[[Node], bool]
) -> list[Any] | None:
    """The ``targets`` to keep, if ``keeps`` says the same of all calls of each; otherwise None.

    Given a list without a filter, exir traces the program once less, which is a fifth of all its time.
    """
    nodes = [node for module in graph_modules(program.graph_module) for node in module.graph.nodes]
    for node in nodes:
        is_lowered = aten_op(node.target) is not node.target or hasattr(
            program.graph_module, "lowered_module_0"
        )
        is_unusual = (
            getattr(node.meta.get("val"), "dtype", None) == torch.float64 or node.target in _CASE_BY_CASE
        )
        if is_lowered or is_unusual:  # After lowering, exir uses the filter to excuse what is left.
            return None
    verdicts = {each: each not in _CASE_BY_CASE and keeps(_float_instance(each)) for each in targets}
    if any(keeps(node) != verdicts[node.target] for node in nodes if node.target in verdicts):
        return None
    return [target for target, kept in verdicts.items() if kept]


def _core_pad(node: Node, build: Builder) -> Node:
    x, (_, amounts, mode, value) = first_input(node), operands(node).values()
    if mode == "constant":
        return build(edge.constant_pad_nd.default, x, amounts, value or 0)
    if mode != "circular":
        kind = "reflection" if mode == "reflect" else "replication"
        return build(getattr(edge, f"{kind}_pad{len(amounts) // 2}d").default, x, amounts)
    for axis, before, after in zip(
        reversed(range(len(shape_of(x)))), amounts[::2], amounts[1::2], strict=False
    ):
        size = shape_of(x)[axis]
        # Three copies in a row hold every position that wraps at most once.
        x = build(
            edge.slice_copy.Tensor,
            build(edge.cat.default, [x, x, x], axis),
            axis,
            size - before,
            2 * size + after,
        )
    return x


def decompose_undelegated(program: ExportedProgram) -> None:
    """``aten.pad`` was kept whole for the delegate, and has no CPU kernel."""
    for module in graph_modules(program.graph_module):
        pads = module.graph.find_nodes(op="call_function", target=edge.pad.default)
        for node in [node for node in pads if TAG not in node.meta]:
            with tracing(module) as fake_mode:
                node.replace_all_uses_with(_core_pad(node, Builder(node, fake_mode)))
            module.graph.erase_node(node)
            module.recompile()
            set_graph_module(program, program.graph_module)  # A pad may have been an output.
