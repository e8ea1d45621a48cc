"""Runs a snapshot from anywhere in Arm's pipeline: edge operators, folded int8 and the TOSA dialect."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from arm_passes.model.graphs import call_with_control_flow, is_dequantize, is_quantize, operator_name
from arm_passes.model.sizes import bind, expression, value_at
from arm_passes.passes.base.kinds import CASTS, JOINS, MOVES, PICKS, SPLITS
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.blame.snapshot import Snapshot
from arm_passes.verification.blame.tosa_ops import OPERATORS, ZERO_POINT_OPERANDS

# These move integers as they are. The parameters in their metadata are often another node's, copied.
_MOVERS = MOVES | SPLITS | JOINS | CASTS | (PICKS - {"amax", "amin"})
_MOVERS |= {"embedding", "getitem", "max_pool2d", "max_pool2d_with_indices", "sym_size"}


def _along(values: Any, parameters: Any, tensor: torch.Tensor) -> torch.Tensor:
    shape = [-1 if parameters.per_channel and axis == parameters.axis else 1 for axis in range(tensor.dim())]
    return torch.tensor(values, dtype=torch.float32).reshape(shape)


def _dequantize(parameters: Any, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype != parameters.dtype:
        return tensor
    return (tensor - _along(parameters.zp, parameters, tensor)) * _along(parameters.scale, parameters, tensor)


def _quantize(parameters: Any, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    steps = (tensor * (1 / _along(parameters.scale, parameters, tensor))).round().double()
    steps += _along(parameters.zp, parameters, tensor)
    return steps.clamp(parameters.qmin, parameters.qmax).to(parameters.dtype)


def _has_float(tree: Any) -> bool:
    return any(torch.is_tensor(each) and each.is_floating_point() for each in pytree.tree_leaves(tree))


def _call_tosa(node: fx.Node, name: str, args: list, kwargs: dict[str, Any]) -> Any:
    if name not in OPERATORS:
        raise NotImplementedError(f"tosa.{name}")
    # In a list of sizes, the result of a shape operator stands for its elements.
    if name != "CONCAT_SHAPE":
        args = [pytree.tree_leaves(each) if isinstance(each, (list, tuple)) else each for each in args]
    if name in ZERO_POINT_OPERANDS and not args[0].is_floating_point():
        for index, parameters in node.meta.get("input_qparams", {}).items():
            if index < 2:  # Per-channel weights are symmetric.
                args[index] = args[index].int() - (0 if parameters.per_channel else parameters.zp)
    return OPERATORS[name](*args, **kwargs)


def _call_folded(snapshot: Snapshot, node: fx.Node, name: str, args: list, kwargs: dict[str, Any]) -> Any:
    """An operator whose dequantize and quantize nodes may have been folded into its metadata."""
    call = functools.partial(call_with_control_flow, node.target)
    inputs, outputs = node.meta.get("input_qparams") or {}, node.meta.get("output_qparams") or {}
    integer_bounds = name == "clamp" and "QuantizeClampArgumentsPass" in snapshot.passes
    takes_integers = name in _MOVERS or integer_bounds or is_quantize(node) or is_dequantize(node)
    if takes_integers or not (inputs or outputs):
        return call(args, kwargs)
    real = [
        pytree.tree_map_only(torch.Tensor, functools.partial(_dequantize, inputs[index]), each)
        if index in inputs
        else each
        for index, each in enumerate(args)
    ]
    unfolded = _has_float(real) and not _has_float(args)
    if name == "sum":  # Folding puts the output's type here, even where int32 is summed.
        kwargs = {**kwargs, "dtype": real[0].dtype}
    elif name in ("full", "full_like") and outputs:  # The value stays real until constants are computed.
        kwargs = {**kwargs, "dtype": torch.float32}
    result = call(real, kwargs)
    if outputs and (unfolded or not any(map(is_quantize, node.users))):
        quantize = functools.partial(_quantize, next(iter(outputs.values())))
        return pytree.tree_map_only(torch.Tensor, quantize, result)
    return result


def trace(
    snapshot: Snapshot, inputs: Sequence[Any], values: dict[fx.Node, Any], hook: Any = None
) -> list[Any]:
    """The outputs of ``snapshot``. Each node's value goes into ``values``, which an error leaves part full.

    ``hook`` is as for an ``Interpreter``. Raises NotImplementedError for a graph that cannot be run here,
    though it may be right.
    """
    given = dict(zip(snapshot.inputs, inputs, strict=True))
    dimensions = [
        (expression(size), actual)
        for node, value in given.items()
        if torch.is_tensor(value) and torch.is_tensor(node.meta.get("val"))
        for size, actual in zip(node.meta["val"].shape, value.shape, strict=False)
    ]
    sizes = {**{expr: size for expr, size in dimensions if expr.free_symbols}, **bind(dimensions)}

    def resolve(argument: Any) -> Any:
        if isinstance(argument, SYMBOLIC):
            if (value := value_at(argument, sizes)) is None:
                raise NotImplementedError(f"the raw size {argument}")
            return value
        return values[argument] if isinstance(argument, fx.Node) else argument

    for node in snapshot.graph.nodes:
        if node.op == "output":
            break
        args = list(map_aggregate(node.args, resolve))
        kwargs = dict(map_aggregate(node.kwargs, resolve))
        if node in given:
            values[node] = given[node].clone() if torch.is_tensor(given[node]) else given[node]
        elif node.op != "call_function":
            value = snapshot.constants[node.name]
            if isinstance(value, Snapshot):
                value = functools.partial(lambda nested, *operands: simulate(nested, operands), value)
            values[node] = value(*args, **kwargs) if node.op == "call_module" else value
        else:
            namespace, _, name = operator_name(node).partition(".")
            name = name.partition(".")[0] or namespace
            if namespace == "tosa":
                values[node] = _call_tosa(node, name, args, kwargs)
            else:
                compute = functools.partial(_call_folded, snapshot, node, name, args, kwargs)
                values[node] = hook(node, args, compute) if hook else compute()
    return [resolve(each) for each in snapshot.outputs]


def simulate(snapshot: Snapshot, inputs: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        return trace(snapshot, inputs, {})
