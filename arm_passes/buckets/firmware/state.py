"""Keeps a model's updated buffers in integers, so that a call needs no quantize or dequantize kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.buckets.manifest import Buffer, Quantization
from arm_passes.buckets.ports import quantization_of
from arm_passes.model.graphs import dtype_name, is_dequantize, is_quantize
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream import exir
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE


def _buffers(program: ExportedProgram) -> dict[str, fx.Node]:
    names = program.graph_signature.inputs_to_buffers
    return {
        names[node.name]: node for node in program.graph.find_nodes(op="placeholder") if node.name in names
    }


def _lossless(program: ExportedProgram) -> dict[str, Buffer]:
    """The buffers that are read and written in one quantization, whose integers therefore lose nothing."""
    nodes = {node.name: node for node in program.graph.nodes}
    returned = {name: nodes[result] for result, name in program.graph_signature.buffers_to_mutate.items()}
    found = {}
    for name, node in _buffers(program).items():
        writes = [user for user in node.users if user.target is torch.ops.aten.copy_.default]
        writes = [each for each in writes if each.args[0] is node and not each.users]
        values: list[Any] = [returned[name]] if name in returned else [each.args[1] for each in writes]
        readers = [user for user in node.users if user not in writes and not is_size_node(user)]
        if len(values) != 1 or not is_dequantize(values[0]) or not all(map(is_quantize, readers)):
            continue
        if (q := quantization_of(values[0])) and (not readers or q == quantization_of(node)):
            found[name] = Buffer(name, q.dtype, tuple(node.meta["val"].shape), False, q)
    return found


def integer_buffers(programs: Sequence[ExportedProgram]) -> tuple[Buffer, ...]:
    """The state that all of the quantized ``programs`` can keep in the same integers."""
    first, *others = map(_lossless, programs)
    return tuple(each for name, each in first.items() if all(other.get(name) == each for other in others))


def _is_in(node: fx.Node, quantization: Quantization) -> bool:
    """Whether a quantize or dequantize node has these parameters."""
    scale, zero_point, *_, dtype = node.args[1:6]
    return (scale, zero_point, dtype_name(dtype)) == (  # type: ignore[arg-type]
        quantization.scale,
        quantization.zero_point,
        quantization.dtype,
    )


def store_as_integers(lowered: ExportedProgram, name: str, quantization: Quantization) -> None:
    """Gives one buffer of a lowered program an integer type, in place.

    Its quantize and dequantize, which lie just outside the delegates, are then no longer needed.
    """
    graph, q, buffer = lowered.graph, quantization, _buffers(lowered)[name]
    real = buffer.meta["val"]
    parameters = q.scale, q.zero_point, q.minimum, q.maximum, getattr(torch, q.dtype)

    def converted(target: Any, source: fx.Node, value: torch.Tensor, reader: fx.Node) -> fx.Node:
        with graph.inserting_before(reader):
            node = graph.call_function(target, (source, *parameters))
        node.meta["val"] = value.clone()
        return node

    buffer.meta["val"] = real.to(parameters[-1])
    buffer.meta.pop("tensor_meta", None)
    for reader in list(buffer.users):
        if reader.target == QUANTIZE and _is_in(reader, q):
            reader.replace_all_uses_with(buffer)
            graph.erase_node(reader)
        else:
            reader.replace_input_with(buffer, converted(DEQUANTIZE, buffer, real, reader))
    output = graph.output_node()
    returned: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    place = [spec.target for spec in lowered.graph_signature.output_specs].index(name)
    if (value := returned[place]).target == DEQUANTIZE and _is_in(value, q):
        returned[place] = value.args[0]
    else:
        returned[place] = converted(QUANTIZE, value, buffer.meta["val"], output)
    output.args = (tuple(returned),)
    if not value.users:
        graph.erase_node(value)
    lowered.graph_module.recompile()
    exir.set_graph_module(lowered, lowered.graph_module)
    exir.replace_buffer(lowered, name, q.quantize)
