"""Reading FX nodes: what they compute, and which one to blame."""

from collections.abc import Iterator

from torch import fx

from arm_passes.lowering.provenance import nodes_at_fault, source_line
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import aten_op
from arm_passes.verification.errors import root_cause
from arm_passes.verification.report import Blame

__all__ = [
    "all_nodes",
    "blame_on",
    "is_dequantize",
    "is_quantize",
    "node_at",
    "operator_name",
]


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    """The nodes of ``module`` and of its control-flow submodules."""
    for each in graph_modules(module):
        yield from each.graph.nodes


def operator_name(node: fx.Node) -> str:
    """As in ``aten.convolution.default`` or ``tosa.PAD.default``, for edge and ATen operators alike."""
    if node.op != "call_function":
        return node.op
    operator = aten_op(node.target)
    return (
        str(operator) if hasattr(operator, "_schema") else getattr(node.target, "__name__", str(node.target))
    )


def is_quantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.quantize_")


def is_dequantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.dequantize_")


def node_at(error: BaseException) -> fx.Node | None:
    """The node that was being worked on when ``error`` was raised, going by the frames' variables."""
    return next(iter(nodes_at_fault(root_cause(error))), None)


def blame_on(pass_name: str, node: fx.Node | None, before: object = "", after: object = "") -> Blame:
    if node is None:
        return Blame(pass_name, graph_before=str(before), graph_after=str(after))
    return Blame(pass_name, node.name, operator_name(node), source_line(node), str(before), str(after))
