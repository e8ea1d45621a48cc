"""Outputs that the caller copies into inputs for the next call, as a streaming model's state."""

from collections.abc import Iterable

import torch

from arm_passes.buckets.manifest import Manifest
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.graphs import dtype_name


def _kind(tensor: torch.Tensor) -> str:
    return f"{dtype_name(tensor.dtype)} {list(tensor.shape)}"


def _tensors(model: Model) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """The example's tensor inputs and outputs, by name."""
    inputs = zip(model.space.names, model.example, strict=True)
    outputs = ((f"output_{index}", each) for index, each in enumerate(model(model.example)))
    return {n: x for n, x in inputs if torch.is_tensor(x)}, {n: x for n, x in outputs if torch.is_tensor(x)}


def read_feedback(model: Model, pairs: Iterable[str]) -> dict[str, int]:
    """For each ``INPUT=OUTPUT`` in ``pairs``, the input's name and the output's index."""
    found: dict[str, int] = {}
    for pair in pairs:
        (inputs, outputs), (given, _, output) = _tensors(model), map(str.strip, pair.partition("="))
        name = model.space.tensor_name(given)
        if name not in inputs or output not in outputs:
            known = f"the inputs are {', '.join(inputs)}, and the outputs {', '.join(outputs)}"
            raise UsageError(f"--feedback {pair} names no tensor input and output; {known}")
        if name in found:
            raise UsageError(f"--feedback gives {name} twice")
        if _kind(inputs[name]) != _kind(outputs[output]):
            kinds = f"{name} is {_kind(inputs[name])}, but {output} is {_kind(outputs[output])}"
            raise UsageError(f"--feedback {pair} needs one shape and type on both sides: {kinds}")
        found[name] = int(output.removeprefix("output_"))
    return found


def check_feedback(manifest: Manifest) -> None:
    """Refuses a pair whose bytes cannot simply be copied."""
    inputs, outputs = ({port.name: port for port in side} for side in (manifest.inputs, manifest.outputs))
    for name, output in manifest.feedback.items():
        if inputs[name].integers != outputs[output].integers:
            raise UsageError(
                f"{name} and {output} are quantized differently, so one cannot be copied into the other. "
                "Let arm_passes quantize the float model, with one kind of observer for both, or drop "
                "--integer-io"
            )
        for bucket in manifest.buckets:
            if bucket.inputs[name] != bucket.outputs[output]:
                raise UsageError(f"--feedback: {name} and {output} differ in shape in {bucket.method}")
            orders = bucket.input_dim_orders[name], bucket.output_dim_orders[output]
            if len({tuple(axis for axis in each if bucket.inputs[name][axis] > 1) for each in orders}) > 1:
                raise UsageError(
                    f"--feedback: {name} has the dim order {list(orders[0])}, but {output} has "
                    f"{list(orders[1])}; give the example input the output's memory format"
                )


def likely_pairs(model: Model) -> dict[str, str]:
    """Float inputs that look like state, each with an output of its shape.

    State starts from zeros, or is a further input whose shape is not the first one's.
    """
    if len(model.space.dimensions) < 2:
        return {}
    inputs, outputs = _tensors(model)
    first, pairs = next(iter(inputs.values())), dict[str, str]()
    for name, value in inputs.items():
        is_state = value.is_floating_point() and (not value.any() or value.shape != first.shape)
        taken = {*pairs.values(), *(f"output_{index}" for index in model.feedback.values())}
        alike = [key for key, each in outputs.items() if _kind(each) == _kind(value) and key not in taken]
        rivals = [key for key, each in inputs.items() if _kind(each) == _kind(value) and key not in pairs]
        rivals = [key for key in rivals if key not in model.feedback]
        if is_state and alike and name in rivals:
            pairs[name] = alike[max(len(alike) - len(rivals), 0)]  # State comes last among the outputs.
    return pairs
