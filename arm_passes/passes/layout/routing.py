"""A digest of which elements of a static graph meet, and where they end up.

Each input element gets a random integer. Moves, joins and pads act on those as usual, and a reduction or an
elementwise operator adds them. Any other operator gives new integers that depend on a digest of its operands.
So the digest stays the same when a transpose or a view changes its place rightly, and only then.
"""

import functools
import zlib
from collections import Counter
from typing import Any

import numpy as np
from torch.fx import Graph, Node

from arm_passes.passes.base.nodes import first_input, is_tensor, operands, operator_of, shape_of
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.upstream.arm import edge, tosa
from arm_passes.upstream.torch_private import pytree

MOST_ELEMENTS = 2**24
_OFFSETS = 2**16
_REDUCTIONS = (edge.sum.dim_IntList, edge.mean.dim, edge.amax.default, edge.amin.default)
_VIEWS = (edge.view_copy.default, edge.squeeze_copy.dims, edge.unsqueeze_copy.default)


def _size(node: Node) -> int:
    return node.meta["val"].numel() if is_tensor(node) else 0


def _is_elementwise(node: Node, parts: list[Any]) -> bool:
    """Told by shapes. That takes a ``flip`` for one too, which does no harm while nothing moves past it."""
    if not (parts and is_tensor(node) and all(isinstance(each, np.ndarray) for each in parts)):
        return False
    try:
        return list(np.broadcast_shapes(*(each.shape for each in parts))) == shape_of(node)
    except ValueError:
        return False


def _moved(node: Node, values: dict[Node, Any]) -> Any:
    """The result of an operator that knows axes and that a transpose can pass; None for any other."""
    if node.target == edge.cat.default:
        parts, axis = operands(node).values()
        return np.concatenate([values[each] for each in parts], axis)
    if node.target in _VIEWS:
        return values[first_input(node)].reshape(shape_of(node))
    if node.target == edge.permute_copy.default:
        return values[first_input(node)].transpose(node.args[1])
    if node.target == edge.slice_copy.Tensor:
        x, axis, *limits = operands(node).values()
        return values[x][(slice(None),) * (axis % values[x].ndim) + (slice(*limits),)]
    if node.target == edge.constant_pad_nd.default and min((pad := operands(node)["pad"]), default=0) >= 0:
        x, pairs = values[first_input(node)], list(zip(pad[::2], pad[1::2], strict=True))
        return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1], constant_values=1)
    if node.target in _REDUCTIONS and (x := values[first_input(node)]).ndim:
        return np.sum(x, tuple(reduced_axes(node)), np.uint32, keepdims=True).reshape(shape_of(node))
    return None


def _is_weight(node: Node) -> bool:
    """Whether an input is either never moved, or is no larger than what is computed from it."""
    shrinking = (edge.slice_copy.Tensor, *_REDUCTIONS)
    return node.op == "placeholder" and not any(each.target in shrinking for each in node.users)


class _Routing:
    """A tensor of more than ``largest`` elements is one number, since nothing moves it."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._random = np.random.default_rng(0).integers(2**32, size=largest + _OFFSETS, dtype=np.uint32)

    def _digest(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return value.shape, zlib.crc32(np.ascontiguousarray(value).data)

    def _fresh(self, node: Node, cause: Any) -> Any:
        seed = zlib.crc32(repr(cause).encode())
        if not is_tensor(node) or _size(node) > self._largest:
            return seed
        return self._random[seed % _OFFSETS :][: _size(node)].reshape(shape_of(node))  # type: ignore[arg-type]

    def _value(self, node: Node, values: dict[Node, Any]) -> Any:
        if (moved := _moved(node, values)) is not None:
            return moved
        read = node.args[0] if node.target == tosa.TABLE.default else (node.args, node.kwargs)
        parts = [values[each] for each in pytree.tree_leaves(read) if isinstance(each, Node)]
        if not _is_elementwise(node, parts):
            return self._fresh(node, (operator_of(node), *map(self._digest, parts)))
        # The factors have an odd sum, so that adding a tensor to itself loses no bit.
        return functools.reduce(lambda x, y: np.asarray(np.add(x, np.add(y, y))), parts)

    def of(self, graph: Graph) -> list[Any]:
        """The shape and the digest of each output."""
        values: dict[Node, Any] = {}
        reads: Counter[Node] = Counter()
        for index, node in enumerate(graph.nodes):
            if node.op == "output":
                break
            values[node] = self._fresh(node, index) if node.op == "placeholder" else self._value(node, values)
            reads.update(node.all_input_nodes)
            for each in node.all_input_nodes:
                if reads[each] == len(each.users):
                    del values[each]
        return [self._digest(values.get(each)) for each in pytree.tree_leaves(graph.output_node().args)]


def routes_alike(before: Graph, after: Graph) -> bool:
    """Whether the two have one digest. Graphs that compute a tensor past ``MOST_ELEMENTS`` pass unchecked."""
    largest = max(_size(node) for graph in (before, after) for node in graph.nodes if not _is_weight(node))
    if largest > MOST_ELEMENTS:
        return True
    routing = _Routing(largest)
    return routing.of(before) == routing.of(after)
