"""Quantizes a program once, so that all its sizes share every scale and zero point."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from arm_passes.model.accuracy.channels import measure_channels
from arm_passes.model.accuracy.quantizer import SixteenBits
from arm_passes.model.accuracy.ranges import RangeObserver, choose_ranges
from arm_passes.model.accuracy.weights import correct_weights, record_inputs
from arm_passes.model.exported import Model, cloned, export_like
from arm_passes.model.graphs import is_dequantize, returned_nodes
from arm_passes.model.sizes import user_placeholders
from arm_passes.upstream.torch_private import schema_of


def is_quantized(model: ExportedProgram | torch.nn.Module) -> bool:
    root = model.graph_module if isinstance(model, ExportedProgram) else model
    graphs = (each.graph for each in root.modules() if isinstance(each, fx.GraphModule))
    return any(is_dequantize(node) for graph in graphs for node in graph.nodes)


def why_not_to_quantize(program: ExportedProgram | torch.nn.Module, spec: Any, asked: bool) -> str | None:
    """None if ``program`` is to be quantized for the TOSA ``spec``."""
    if is_quantized(program):
        return "already quantized"
    return "stays float" if spec.support_float() and not asked else None


@contextlib.contextmanager
def _keeping_state(model: Model) -> Iterator[None]:
    """A program's module shares its state with the program, and calibration must not advance it."""
    state = [(buffer, buffer.clone()) for buffer in model.program.buffers()] if model.updates_state else []
    with torch.no_grad():
        try:
            yield
        finally:
            for buffer, value in state:
                buffer.copy_(value)


def prepare(model: Model, quantizer: Any, calibration: Iterable[Sequence[Any]] = ()) -> fx.GraphModule:
    """Only the 16-bit recipe reads ``calibration`` here, since one of its rewrites depends on the data."""
    module = model.program.module(check_guards=False)
    if not isinstance(quantizer, SixteenBits):
        return prepare_pt2e(module, quantizer)
    with _keeping_state(model):
        measure_channels(module, (cloned(list(each)) for each in calibration))
    record_inputs(prepared := prepare_pt2e(module, quantizer))
    return prepared


def quantize(model: Model, quantizer: Any, calibration: Sequence[Sequence[Any]]) -> Model:
    """``model`` in integers, calibrated on flat inputs."""
    calibrate(model, prepared := prepare(model, quantizer, calibration), calibration)
    return convert([model], [prepared])[0]


def calibrate(model: Model, prepared: fx.GraphModule, calibration: Iterable[Sequence[Any]]) -> None:
    with _keeping_state(model):
        for args, kwargs in map(model.arguments, calibration):
            prepared(*args, **kwargs)


def convert(models: Sequence[Model], prepared: Sequence[fx.GraphModule]) -> list[Model]:
    """Converts the calibrated exports of one module together, so that they keep the same weights."""
    if any(isinstance(each, RangeObserver) for graph in prepared for each in graph.modules()):
        for graph in prepared:
            choose_ranges(graph)
        correct_weights(prepared)
    return [
        Model(export_like(model, convert_pt2e(each))) for model, each in zip(models, prepared, strict=True)
    ]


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
    returned = returned_nodes(program)
    values = [each.meta.get("val") if isinstance(each, fx.Node) else None for each in returned]
    return [
        _step(node) if isinstance(value, torch.Tensor) and value.is_floating_point() else None
        for node, value in zip(returned, values, strict=True)
    ]


def written_steps(program: ExportedProgram) -> dict[Any, float | None]:
    """The quantization step of each buffer that is written, by name, and of each such input, by position."""
    signature = program.graph_signature
    keys = {
        **{node.name: at for at, node in enumerate(user_placeholders(program))},
        **signature.inputs_to_buffers,
    }
    writes = (node for node in program.graph.nodes if getattr(schema_of(node.target), "is_mutable", False))
    steps = {keys.get(node.all_input_nodes[0].name): _step(node.all_input_nodes[-1]) for node in writes}
    nodes = {node.name: node for node in program.graph.nodes}
    return steps | {name: _step(nodes[result]) for result, name in signature.buffers_to_mutate.items()}
