"""Quantizes a program once, for its whole range of sizes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from arm_passes.buckets.quantize import is_quantized, quantize_module
from arm_passes.verification.execute import user_outputs
from arm_passes.verification.model import Model
from arm_passes.verification.nodes import is_dequantize

__all__ = ["export_like", "is_quantized", "output_steps", "quantize"]


def export_like(model: Model, module: torch.nn.Module) -> ExportedProgram:
    """Export ``module`` with the inputs and ranges of ``model``."""

    def export(named: bool) -> ExportedProgram:
        args, kwargs = model.arguments(model.example)
        declared = model.space.dynamic_shapes(named=named)
        leaves = zip(model.space.names, pytree.tree_leaves((args, kwargs)), strict=True)
        shapes = ShapesCollection()
        for name, leaf in leaves:
            if torch.is_tensor(leaf) and declared[name]:
                shapes[leaf] = declared[name]
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)

    try:
        return export(named=True)
    except torch._dynamo.exc.UserError:
        # Ranges from Dim.AUTO come with guards, which named dimensions refuse.
        return export(named=False)


def quantize(model: Model, quantizer: Any, calibration: Iterable[Sequence[Any]]) -> Model:
    """``model`` in int8, calibrated on flat inputs."""
    module = quantize_module(model.program, quantizer, map(model.arguments, calibration))
    return Model(export_like(model, module))


def _step(node: fx.Node) -> float | None:
    steps, pending, seen = [], [node], {node}
    while pending:
        node = pending.pop()
        if is_dequantize(node):
            steps += [node.args[1]] if isinstance(node.args[1], float) else []
            continue
        if node.op == "get_attr" and node.graph.owning_module:
            branch = getattr(node.graph.owning_module, str(node.target), None)
            pending += [branch.graph.output_node()] if isinstance(branch, fx.GraphModule) else []
        pending += [each for each in node.all_input_nodes if each not in seen]
        seen.update(node.all_input_nodes)
    return max(steps, default=None)


def output_steps(program: ExportedProgram) -> list[float | None]:
    """The quantization step of each float output: that of the last dequantize on the way to it."""
    returned = user_outputs(program, program.graph.output_node().args[0])  # type: ignore[arg-type]
    values = [each.meta.get("val") if isinstance(each, fx.Node) else None for each in returned]
    return [
        _step(node) if isinstance(value, torch.Tensor) and value.is_floating_point() else None
        for node, value in zip(returned, values, strict=True)
    ]
