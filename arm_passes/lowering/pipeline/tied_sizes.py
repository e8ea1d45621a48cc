"""Tells the export after quantization which sizes of the inputs are equal.

Under ``Dim.DYNAMIC`` or ``Dim.AUTO``, torch learns that from the model's code, and the graph then reads each
such size from one input only. A second export would take the sizes for independent, and relate them by guards
such as ``length * batch_2 // batch_1 == length``, from which little can be proved.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import has_side_effect

from arm_passes.passes.base.nodes import is_tensor, shape_of
from arm_passes.symbolic import create_size_node
from arm_passes.symbolic.canonical import is_dynamic


@has_side_effect
def tie(size: int, other: int) -> None:
    """Leaves no operator in an exported program, and checks nothing in calibration or training."""
    if torch.compiler.is_exporting() and size != other:
        raise ValueError(f"the model was quantized for inputs with equal sizes here, not {size} and {other}")


def keep_sizes_tied(model: GraphModule) -> None:
    graph, first = model.graph, dict[Any, tuple[Node, int]]()
    inputs = graph.find_nodes(op="placeholder")

    with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
        for tensor in filter(is_tensor, inputs):
            for axis, size in enumerate(shape_of(tensor)):
                if is_dynamic(size) and (place := first.setdefault(str(size), (tensor, axis))) != (
                    tensor,
                    axis,
                ):
                    graph.call_function(
                        tie, (create_size_node(graph, *place), create_size_node(graph, tensor, axis))
                    )
    model.recompile()
