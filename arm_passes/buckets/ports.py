"""The tensors that enter and leave the methods, and making them integers."""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from arm_passes.buckets.manifest import Port, Quantization
from arm_passes.model.errors import UsageError
from arm_passes.model.graphs import (
    dtype_name,
    is_dequantize,
    is_quantize,
    operator_name,
    returned_nodes,
)
from arm_passes.model.sizes import user_placeholders
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream import exir


def input_nodes(program: ExportedProgram) -> list[fx.Node]:
    return [node for node in user_placeholders(program) if torch.is_tensor(node.meta.get("val"))]


def output_nodes(program: ExportedProgram) -> dict[str, fx.Node]:
    returned = returned_nodes(program)
    return {
        f"output_{index}": node
        for index, node in enumerate(returned)
        if isinstance(node, fx.Node) and torch.is_tensor(node.meta.get("val"))
    }


def _readers(node: fx.Node) -> list[fx.Node]:
    """For an input, the nodes that read its values; for an output, the node itself."""
    is_input = node.op == "placeholder"
    return [each for each in node.users if not is_size_node(each)] if is_input else [node]


def quantization_of(node: fx.Node) -> Quantization | None:
    """The quantization of an input or output; None if it has none, or several different ones."""
    found = filter(is_quantize if node.op == "placeholder" else is_dequantize, _readers(node))
    parameters: set[Any] = {each.args[1:6] for each in found if "per_tensor.default" in operator_name(each)}
    if len(parameters) != 1:
        return None
    scale, zero_point, minimum, maximum, dtype = parameters.pop()
    return Quantization(dtype_name(dtype), scale, zero_point, minimum, maximum)


def _integers(name: str, node: fx.Node) -> Quantization | None:
    """The quantization for ``--integer-io``. None for an integer tensor; raises for a float one with none."""
    quantization = quantization_of(node)
    is_whole = quantization and (node.op != "placeholder" or all(map(is_quantize, _readers(node))))
    if not is_whole and node.meta["val"].is_floating_point() and _readers(node):
        raise UsageError(f"{name} is not quantized in one way at the model's edge, so it cannot be integers")
    return quantization


def ports(nodes: dict[str, fx.Node], integer_io: bool) -> tuple[Port, ...]:
    """Describes ``nodes``, the inputs or outputs of a program whose interface is still float."""
    found = []
    for name, node in nodes.items():
        quantization = _integers(name, node) if integer_io else quantization_of(node)
        dtype = quantization.dtype if quantization and integer_io else dtype_name(node.meta["val"].dtype)
        found.append(Port(name, dtype, quantization))
    return tuple(found)


def with_integer_ports(program: ExportedProgram) -> ExportedProgram:
    """Takes the quantize off each input and the dequantize off each output, in place."""
    graph = program.graph
    for node in input_nodes(program):
        for quantize in _readers(node) if _integers(node.name, node) else ():
            node.meta["val"] = quantize.meta["val"]
            node.meta.pop("tensor_meta", None)
            quantize.replace_all_uses_with(node)
            graph.erase_node(quantize)
    leaving = {node for name, node in output_nodes(program).items() if _integers(name, node)}
    specs, returned = program.graph_signature.output_specs, graph.output_node().args[0]
    graph.output_node().args = (
        tuple(
            each.args[0] if spec.kind == OutputKind.USER_OUTPUT and each in leaving else each
            for spec, each in zip(specs, returned, strict=True)  # type: ignore[arg-type]
        ),
    )
    for node in (each for each in leaving if not each.users):
        graph.erase_node(node)
    program.graph_module.recompile()
    exir.set_graph_module(program, program.graph_module)
    exir.set_static(program)
    return program
