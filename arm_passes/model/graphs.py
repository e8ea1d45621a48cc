"""Reads and calls the graph of an exported or lowered program."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import (
    pytree,
    schema_of,
)

State = dict[str, torch.Tensor]


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    """The nodes of ``module`` and of its control-flow submodules."""
    for each in graph_modules(module):
        yield from each.graph.nodes


def operator_name(node: fx.Node) -> str:
    """As in ``aten.convolution.default`` or ``tosa.PAD.default``, for edge and ATen operators alike."""
    if node.op != "call_function":
        return node.op
    operator = aten_op(node.target)
    return str(operator) if schema_of(operator) else getattr(node.target, "__name__", str(node.target))


def is_quantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.quantize_")


def is_dequantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.dequantize_")


def graph_inputs(program: ExportedProgram, inputs: Sequence[Any], state: State | None = None) -> list[Any]:
    """A value for each placeholder: the user's ``inputs`` among the program's own tensors, or ``state``'s."""
    specs = program.graph_signature.input_specs
    wanted = sum(spec.kind == InputKind.USER_INPUT for spec in specs)
    if wanted != len(inputs):
        raise ValueError(f"the program takes {wanted} inputs, not {len(inputs)}")
    given, own = iter(inputs), {**program.constants, **program.state_dict, **(state or {})}
    return [next(given) if spec.kind == InputKind.USER_INPUT else own[str(spec.target)] for spec in specs]


def new_state(program: ExportedProgram, outputs: Sequence[Any]) -> State:
    """The new values of the updated buffers, among the ``outputs`` of the graph."""
    results = zip(program.graph_signature.output_specs, outputs, strict=True)
    return {str(spec.target): each for spec, each in results if spec.kind == OutputKind.BUFFER_MUTATION}


def user_outputs(program: ExportedProgram, outputs: Sequence[Any]) -> list[Any]:
    """``outputs`` of the graph, less the new values of mutated buffers and inputs."""
    specs = program.graph_signature.output_specs
    return [each for spec, each in zip(specs, outputs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]


def call_with_control_flow(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call ``target``. Branches and loop bodies may be any callables; torch would trace them."""
    if target is torch.ops.higher_order.cond:
        predicate, if_true, if_false, operands = args
        return (if_true if predicate else if_false)(*operands)
    if target is torch.ops.higher_order.while_loop:
        condition, body, carried, fixed = args
        while pytree.tree_leaves(condition(*carried, *fixed))[0]:
            carried = body(*carried, *fixed)
        return carried
    return target(*args, **kwargs)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
