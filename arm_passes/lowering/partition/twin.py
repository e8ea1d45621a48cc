"""A copy of a dynamic graph at one fixed size, on which Arm's own support checks can run.

Those checks know which operators, dtypes and quantization patterns the backend takes. On the dynamic graph
they would reject size operands, branch on sizes, and pull size nodes into partitions.
"""

import sys
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.symbolic.canonical import is_dynamic, is_size_node, touches_dynamic
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import lazy_module, pytree


def _at_example_size(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not is_dynamic(value):
        return example_value(value)
    shape, strides = ([int(example_value(size)) for size in sizes] for sizes in (value.shape, value.stride()))
    with value.fake_mode:  # type: ignore[attr-defined]
        return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)


def static_twin(module: GraphModule, originals: dict[Node, Node]) -> GraphModule:
    """The twin of ``module``, with the same node names. ``originals`` gets each twin node's original."""
    graph, root = Graph(), torch.nn.Module()
    twins: dict[Node, Any] = {}
    for node in module.graph.nodes:
        value = node.meta.get("val")
        # A size that is read from the data stays, as it is a path from one operator to another.
        is_number = is_size_node(node) or isinstance(value, SYMBOLIC)
        is_known = is_number and not (isinstance(value, SYMBOLIC) and free_unbacked_symbols(value))
        if not is_known or node.op == "placeholder":
            twin = twins[node] = graph.node_copy(node, twins.__getitem__)
            originals[twin] = node
            if node.target == edge.slice_copy.Tensor and touches_dynamic(
                node
            ):  # Arm's check counts arguments.
                twin.args += (0, 0, sys.maxsize)[len(twin.args) - 1 :]
            if "val" in node.meta and not is_number:
                twin.meta["val"] = pytree.tree_map(_at_example_size, value)
        if is_known:
            twins[node] = example_value(value)
        if node.op == "get_attr":
            attribute = getattr(module, node.target)
            is_graph = isinstance(attribute, GraphModule)
            setattr(root, node.target, static_twin(attribute, originals) if is_graph else attribute)
    return lazy_module(root, graph)
