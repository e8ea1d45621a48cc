"""Reads and calls the graph of an exported or lowered program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import (
    pytree,
    schema_of,
    was_written,
)

State = dict[str, torch.Tensor]


@dataclass
class Result:
    """What one call gives. ``state`` has the buffers that it updates and ``written`` the inputs, by position.

    ``inner`` has the intermediate quantized tensors. A field is None if the runner cannot observe it.
    """

    outputs: list[Any]
    state: State | None = None
    written: dict[int, torch.Tensor] | None = None
    inner: list[torch.Tensor] | None = None


def changed(before: dict[Any, Any], after: dict[Any, Any]) -> dict[Any, torch.Tensor]:
    """The tensors of ``after``, which began as new copies of those of ``before``, that were written."""
    tensors = {key: each for key, each in after.items() if torch.is_tensor(each)}
    return {
        key: each for key, each in tensors.items() if was_written(each) or not torch.equal(each, before[key])
    }


def operator_name(node: fx.Node) -> str:
    """As in ``aten.convolution.default`` or ``tosa.PAD.default``, for edge and ATen operators alike."""
    if node.op != "call_function":
        return node.op
    operator = aten_op(node.target)
    return str(operator) if schema_of(operator) else getattr(node.target, "__name__", str(node.target))


def short_name(node: fx.Node) -> str:
    """As in ``convolution``."""
    return operator_name(node).removeprefix("aten.").partition(".")[0]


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


def result_of(program: ExportedProgram, outputs: Sequence[Any]) -> Result:
    """Sorts the ``outputs`` of the graph by their kind."""
    results = list(zip(program.graph_signature.output_specs, outputs, strict=True))
    inputs = [
        spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
    ]
    state = {str(spec.target): each for spec, each in results if spec.kind == OutputKind.BUFFER_MUTATION}
    written = {
        inputs.index(str(s.target)): each for s, each in results if s.kind == OutputKind.USER_INPUT_MUTATION
    }
    return Result(user_outputs(program, outputs), state, written)


def updated_buffers(lowered: ExportedProgram) -> State:
    """The initial values of the buffers that an edge program updates."""
    own = {**lowered.constants, **lowered.state_dict}
    return {name: own[name] for name in lowered.graph_signature.buffers_to_mutate.values()}


def user_outputs(program: ExportedProgram, outputs: Sequence[Any]) -> list[Any]:
    """``outputs`` of the graph, less the new values of mutated buffers and inputs."""
    specs = program.graph_signature.output_specs
    return [each for spec, each in zip(specs, outputs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]


def returned_nodes(program: ExportedProgram) -> list[Any]:
    """The node of each of the user's outputs, or the constant that stands in its place."""
    return user_outputs(program, program.graph.output_node().args[0])  # type: ignore[arg-type]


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
