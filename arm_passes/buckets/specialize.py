"""Gives a dynamic edge program one bucket's sizes, without exporting or decomposing it again."""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from arm_passes.model.shapes import Shapes
from arm_passes.model.sizes import bind, expression, user_placeholders, value_at
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream import exir
from arm_passes.upstream.torch_private import FakeTensorMode, pytree


class NotSpecializable(Exception):
    """The graph's own sizes do not hold at this bucket, or are not all known."""


def _static(size: Any, sizes: Any) -> Any:
    if (value := value_at(size, sizes)) is None:
        raise NotSpecializable
    return value


def _shape(value: torch.Tensor, sizes: Any) -> list[int]:
    return [_static(each, sizes) for each in value.shape]


def specialized(dynamic: ExportedProgram, shapes: Shapes) -> ExportedProgram:
    """A static copy of ``dynamic``: each size becomes an int, and each operator is traced again."""
    tensors = [
        node.meta["val"] for node in user_placeholders(dynamic) if torch.is_tensor(node.meta.get("val"))
    ]
    pairs = zip(tensors, shapes.values(), strict=True)
    sizes = bind([each for x, shape in pairs for each in zip(map(expression, x.shape), shape, strict=True)])
    program, numbers = exir.copy_sharing_weights(dynamic), dict[fx.Node, Any]()
    graph, fake_mode = program.graph, FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    for node in graph.nodes:
        value = node.meta.get("val")
        node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), lambda each: numbers.get(each, each))
        if node.op == "get_attr":
            raise NotSpecializable
        if isinstance(value, SYMBOLIC) or (node.op == "call_function" and isinstance(value, (int, float))):
            if any(user.op == "output" for user in node.users):
                raise NotSpecializable
            numbers[node] = _static(value, sizes) if isinstance(value, SYMBOLIC) else value
        elif node.op == "placeholder" and torch.is_tensor(value):
            with fake_mode:
                node.meta["val"] = torch.empty_permuted(
                    _shape(value, sizes), exir.memory_order(value), dtype=value.dtype
                )
        elif node.op == "call_function" and value is None and not node.all_input_nodes:
            numbers[node] = None  # An assertion on sizes, which the bucket has passed.
        elif node.op == "call_function":
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
            with fake_mode, torch.no_grad():
                node.meta["val"] = node.target(*args, **kwargs)
            for traced, due in zip(*map(pytree.tree_leaves, (node.meta["val"], value)), strict=True):
                if torch.is_tensor(due) and list(traced.shape) != _shape(due, sizes):
                    raise NotSpecializable
        node.meta.pop("tensor_meta", None)
    for node in reversed(numbers):
        graph.erase_node(node)
    graph.output_node().meta["val"] = [
        getattr(each, "meta", {}).get("val") for each in graph.output_node().args[0]
    ]  # type: ignore[union-attr]
    program.graph_module.recompile()
    exir.set_static(program)
    return program
