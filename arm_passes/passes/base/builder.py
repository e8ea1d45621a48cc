"""Building nodes with their traced values, so that a rewrite needs no retrace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.node import map_aggregate

from arm_passes.passes.base.nodes import aten, dtype_of, is_tensor, operator_of, same_shape, shape_of
from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.ranges import Size, example_value
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import CAST, SPECIAL_DTYPE, TosaValueError, aten_op, edge
from arm_passes.upstream.torch_private import detect_fake_mode, enable_python_dispatcher, schema_of
from arm_passes.upstream.tracing.fake_results import fake_call

QPARAMS = ("input_qparams", "output_qparams")


class Declined(Exception):
    """A pass cannot lower an operator, for a ``reason`` that the user is given."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        super().__init__(reason)
        self.node = node


class Builder:
    """Creates nodes before ``source``, with its provenance. Sizes among the arguments become nodes.

    ``ops`` is the graph's dialect: ``aten`` before quantization, ``edge`` after.
    """

    def __init__(self, source: Node, fake_mode: Any, ops: Any = edge) -> None:
        self.source, self.fake_mode, self.ops, self.meta = source, fake_mode, ops, source.meta

    def arguments(self, arguments: Any) -> Any:
        """``arguments`` with a node in place of each symbolic value."""
        graph = self.source.graph
        with graph.inserting_before(self.source):
            return map_aggregate(
                arguments,
                lambda leaf: materialize_symints(graph, [leaf])[0] if isinstance(leaf, SYMBOLIC) else leaf,
            )

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        values = map_arg((args, kwargs), lambda node: node.meta["val"])
        try:
            value = fake_call(target, *values, self.fake_mode)
        except TosaValueError as error:
            raise Declined(f"TOSA refuses it: {error}") from error
        arguments = self.arguments((args, kwargs))
        with self.source.graph.inserting_before(self.source):
            node = self.source.graph.call_function(target, *arguments)
        node.meta = {**self.meta, "val": value}
        node.meta.update({key: {} for key in QPARAMS if key in node.meta})
        node.meta.pop(SPECIAL_DTYPE, None)
        if "custom" in node.meta:  # Arm's quantizer writes into it.
            node.meta["custom"] = dict(node.meta["custom"])
        return node

    def inheriting(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """Creates the node that takes over the source's quantization parameters."""
        node = self(target, *args, **kwargs)
        node.meta.update({key: self.source.meta[key] for key in QPARAMS if key in self.source.meta})
        return node

    def view(self, tensor: Node, shape: list[Size]) -> Node:
        """``tensor`` in another shape; no node if it has that shape already."""
        if same_shape(shape_of(tensor), shape):
            return tensor
        return self(aten.reshape.default if self.ops is aten else edge.view_copy.default, tensor, shape)

    def ranked(self, tensor: Node, rank: int) -> Node:
        """``tensor`` with leading axes of 1, up to ``rank``."""
        return self.view(tensor, [1] * (rank - len(shape_of(tensor))) + shape_of(tensor))

    def laid_out_like(self, tensor: Node, like: Node) -> Node:
        """``tensor`` with the strides of ``like``, on which a later ``view`` of an ATen graph may rely."""
        orders = [
            sorted(range(each.dim()), key=lambda axis: -example_value(each.stride(axis)))
            for each in (tensor.meta["val"], like.meta["val"])
        ]
        long = [[axis for axis in each if example_value(shape_of(like)[axis]) != 1] for each in orders]
        if long[0] == long[1]:
            return tensor
        order, is_plain = orders[1], long[1] == sorted(long[1])
        dense = self(
            aten.clone.default,
            tensor if is_plain else self.permute(tensor, order),
            memory_format=torch.contiguous_format,
        )
        return dense if is_plain else self.permute(dense, [order.index(axis) for axis in range(len(order))])

    def expand(self, tensor: Node, shape: list[Size]) -> Node:
        """``tensor`` broadcast to ``shape``."""
        if same_shape(shape_of(tensor), shape):
            return tensor
        return self(aten.expand.default if self.ops is aten else edge.expand_copy.default, tensor, shape)

    def slice(self, tensor: Node, axis: int, start: Size, end: Size, step: int = 1) -> Node:
        """``tensor[start:end:step]`` along ``axis``."""
        target = aten.slice.Tensor if self.ops is aten else edge.slice_copy.Tensor
        return self(target, tensor, axis, start, end, *([step] if step != 1 else []))

    def permute(self, tensor: Node, order: list[int]) -> Node:
        """``tensor`` with its axes in ``order``."""
        return self(aten.permute.default if self.ops is aten else edge.permute_copy.default, tensor, order)

    def cast(self, tensor: Node, dtype: torch.dtype) -> Node:
        """``tensor`` in ``dtype``; no node if it has that dtype already."""
        if dtype_of(tensor) == dtype:
            return tensor
        return self(aten.to.dtype, tensor, dtype) if self.ops is aten else self(CAST, tensor, dtype=dtype)

    def constant(self, value: Any, dtype: torch.dtype, rank: int = 1) -> Node:
        """A tensor of one element."""
        return self(self.ops.full.default, [1] * rank, value, dtype=dtype)

    def again(self, node: Node, /, **changed: Any) -> Node:
        """Another call of the operator of ``node``, with the named arguments replaced."""
        names = [each.name for each in schema_of(aten_op(node.target)).arguments]
        args = [changed.pop(name, each) for name, each in zip(names, node.args, strict=False)]
        return self(node.target, *args, **{**node.kwargs, **changed})


def dialect_of(graph_module: GraphModule) -> Any:
    """``edge`` or ``aten``. exir leaves ``scalar_tensor`` in ATen, which can be all that a delegate has."""
    operators = {each.target for each in graph_module.graph.nodes if operator_of(each) and is_tensor(each)}
    if operators == {aten.scalar_tensor.default}:
        return edge
    return edge if any(aten_op(each.target) is not each.target for each in graph_module.graph.nodes) else aten


@contextmanager
def tracing(graph_module: GraphModule) -> Iterator[Any]:
    """Enters the graph's fake mode, with guards forbidden, and yields it."""
    fake_mode = detect_fake_mode([node.meta.get("val") for node in graph_module.graph.nodes])
    if fake_mode is None:
        raise ValueError("this pass needs a traced graph, with a fake tensor in each node's meta['val']")
    with fake_mode, torch.no_grad(), enable_python_dispatcher(), no_new_guards(fake_mode.shape_env):
        yield fake_mode
