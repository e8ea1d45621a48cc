"""Which operators exir keeps whole for the delegate."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from arm_passes.passes.base.nodes import aten
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import FakeTensorMode


def _float_instance(target: Any) -> Node:
    """An unquantized call of ``target``, such as a decomposition might yet produce."""
    graph = Graph()
    x = graph.placeholder("x")
    node = graph.call_function(target, (x, [1], [0]))
    for each in (x, node, graph.call_function(torch.ops.aten.neg.default, (node,))):
        each.meta["val"] = x.meta.get("val", _FLOAT_TENSOR)
    return node


_FLOAT_TENSOR = FakeTensorMode().from_tensor(torch.empty(2))
# Whether Arm keeps a roll whole depends on its arguments. The two FFT shifts decompose into a roll.
ROLLS = (aten.roll.default, aten.fft_fftshift.default, aten.fft_ifftshift.default)


def uniformly_kept(
    program: ExportedProgram, targets: list[Any], keeps: Callable[[Node], bool]
) -> list[Any] | None:
    """The ``targets`` to keep, if ``keeps`` says the same of all calls of each; otherwise None.

    Given a list without a filter, exir traces the program once less, which is a fifth of all its time.
    """
    nodes = all_nodes(program.graph_module)
    for node in nodes:
        is_lowered = aten_op(node.target) is not node.target or hasattr(
            program.graph_module, "lowered_module_0"
        )
        is_unusual = getattr(node.meta.get("val"), "dtype", None) == torch.float64 or node.target in ROLLS
        if is_lowered or is_unusual:  # After lowering, exir needs the filter to accept undelegated operators.
            return None
    verdicts = {each: each not in ROLLS and keeps(_float_instance(each)) for each in targets}
    if any(keeps(node) != verdicts[node.target] for node in nodes if node.target in verdicts):
        return None
    return [target for target, kept in verdicts.items() if kept]
