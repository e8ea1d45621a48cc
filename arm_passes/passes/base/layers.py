"""Convolutions and linears, into whose weights a factor for each output channel can be folded."""

from typing import Any

from torch.fx import Node

from arm_passes.passes.base.kinds import CONVOLUTIONS
from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.nodes import operands, operator_of, shape_of

_LAYERS = CONVOLUTIONS | {"linear"}


def is_layer(value: Any) -> bool:
    return isinstance(value, Node) and operator_of(value) in _LAYERS


def is_foldable(layer: Node, known: KnownValues) -> bool:
    """Whether ``layer`` has one reader, constant parameters, and its channels on axis 1."""
    weight, bias = (operands(layer)[name] for name in ("weight", "bias"))
    has_parameters = weight in known and (bias is None or bias in known)
    return len(layer.users) == 1 and has_parameters and len(shape_of(layer)) == len(shape_of(weight)) > 1


def scaled_weight(layer: Node, weight: Any, scale: Any) -> Any:
    """``weight`` with each output channel times its ``scale``. Both are tensors, or FX proxies."""
    ones = [1] * (len(shape_of(layer)) - 2)
    if "transpose" not in operator_of(layer):
        return weight * scale.reshape(-1, 1, *ones)
    groups = operands(layer)["groups"]  # The weight's axes are: all inputs, the outputs of one group.
    return (weight.unflatten(0, (groups, -1)) * scale.reshape(groups, 1, -1, *ones)).flatten(0, 1)
