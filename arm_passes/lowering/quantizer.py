"""Drop-in replacements for Arm's three quantizers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from executorch.backends.arm import quantizer as stock
from torch.fx import GraphModule, map_arg

from arm_passes.lowering import driver
from arm_passes.lowering.pass_list import Pipeline
from arm_passes.lowering.twin import example_value
from arm_passes.passes.keep_for_quantization import scales_by_size
from arm_passes.symbolic.canonical import has_dynamic_shapes, is_size_node, reroot_sizes
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.ranges import shape_env_of
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.retrace import with_generated_code


@contextmanager
def _sizes_hidden(model: GraphModule) -> Iterator[None]:
    """Shows Arm's annotators the graph without its size nodes, which they would take for tensors."""
    if not has_dynamic_shapes(model.graph):
        yield
        return
    saved = []
    for node in (node for module in graph_modules(model) for node in module.graph.nodes):
        if node.op != "call_function":
            continue
        before = node.target, node.args, node.kwargs
        if is_size_node(node):
            node.args = ()
        elif scales_by_size(node):
            # Any operator whose input and output are observed separately would do.
            node.target, node.args, node.kwargs = torch.ops.aten.log.default, node.args[:1], {}
        elif any(map(is_size_node, node.all_input_nodes)):
            node.args, node.kwargs = map_arg(
                before[1:], lambda each: example_value(each.meta["val"]) if is_size_node(each) else each
            )
        else:
            continue
        saved.append((node, before))
    try:
        with no_new_guards(shape_env_of(model)):
            yield
    finally:
        for node, before in saved:
            node.target, node.args, node.kwargs = before


class _Corrected(stock.TOSAQuantizer):
    """What the three quantizers add to their stock classes. A static model is left to stock."""

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        # ExportedProgram.module() adds this check of the input shapes, and Arm's passes cannot retrace it.
        for check in model.graph.find_nodes(op="call_module"):
            if check.target == "_guards_fn":
                model.graph.erase_node(check)
                model.recompile()
        if not has_dynamic_shapes(model.graph):
            return super().transform_for_annotation(model)
        # A size query on an intermediate tensor would break the patterns that Arm looks for.
        for module in graph_modules(model):
            if reroot_sizes(module.graph):
                module.recompile()
        with driver.correcting(Pipeline.ANNOTATION, model):
            return with_generated_code(super().transform_for_annotation(model))

    def annotate(self, model: GraphModule) -> Any:
        with _sizes_hidden(model):
            return super().annotate(model)

    def validate(self, model: GraphModule) -> None:
        with _sizes_hidden(model):
            super().validate(model)


class TOSAQuantizer(_Corrected):
    """Arm's ``TOSAQuantizer``, for models with dynamic shapes too."""


class EthosUQuantizer(_Corrected, stock.EthosUQuantizer):
    """Arm's ``EthosUQuantizer``, for models with dynamic shapes too."""


class VgfQuantizer(_Corrected, stock.VgfQuantizer):
    """Arm's ``VgfQuantizer``, for models with dynamic shapes too."""
