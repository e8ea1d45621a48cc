"""Quantizes a dynamic program once, so that all its sizes share every scale and zero point."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from arm_passes.buckets.manifest import Quantization
from arm_passes.symbolic.raw import graph_modules

__all__ = ["boundary_quantization", "dtype_name", "is_quantized", "quantize_module"]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _calls(node: fx.Node, prefix: str) -> bool:
    return node.op == "call_function" and str(node.target).startswith(f"quantized_decomposed.{prefix}")


def is_quantized(program: ExportedProgram) -> bool:
    modules = graph_modules(program.graph_module)
    return any(_calls(node, "dequantize_") for module in modules for node in module.graph.nodes)


def quantize_module(
    program: ExportedProgram, quantizer: Any, calibration: Iterable[tuple[tuple, dict[str, Any]]]
) -> fx.GraphModule:
    """A module that takes any size that ``program`` does. ``calibration`` yields ``(args, kwargs)``."""
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    # The module shares its state with the program, and calibration must not advance it.
    state = [(buffer, buffer.clone()) for buffer in program.buffers()]
    with torch.no_grad():
        try:
            for args, kwargs in calibration:
                prepared(*args, **kwargs)
        finally:
            for buffer, value in state:
                buffer.copy_(value)
    return convert_pt2e(prepared)


def boundary_quantization(node: fx.Node) -> Quantization | None:
    """How an input is quantized as it enters, or an output was before it left; None unless in one way."""
    if node.op == "placeholder":
        found = [user for user in node.users if _calls(user, "quantize_per_tensor.default")]
    else:
        found = [node] if _calls(node, "dequantize_per_tensor.default") else []
    parameters: set[Any] = {each.args[1:6] for each in found}
    if len(parameters) != 1:
        return None
    scale, zero_point, minimum, maximum, dtype = parameters.pop()
    return Quantization(dtype_name(dtype), scale, zero_point, minimum, maximum)
