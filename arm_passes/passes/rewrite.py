"""What the rewrites share: reading a node's operands, building its replacement, and the traversal."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, ClassVar

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node, map_arg
from torch.fx.node import map_aggregate

from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.canonical import has_dynamic_shapes, is_size_node
from arm_passes.symbolic.guards import GuardError, no_new_guards
from arm_passes.symbolic.ranges import Size, always_equal
from arm_passes.symbolic.raw import graph_modules
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import (
    CAST,
    DEQUANTIZE_OPS,
    DISALLOW_TFA,
    SPECIAL_DTYPE,
    ArmPass,
    TosaValueError,
    aten_op,
    current_spec,
    edge,
)
from arm_passes.upstream.hooks import UnorderedPass
from arm_passes.upstream.retrace import fake_call
from arm_passes.upstream.torch_private import detect_fake_mode, enable_python_dispatcher, is_erased, schema_of

QPARAMS = ("input_qparams", "output_qparams")

aten = torch.ops.aten


class Declined(Exception):
    """A pass cannot rewrite an operator. The message is the reason, for the user."""


def operator_of(node: Node) -> str:
    """The name of a node's operator without dialect or overload, such as ``add``; empty if it has none."""
    schema = schema_of(aten_op(node.target))
    return schema.name.partition("::")[2] if schema else ""


def in_both_dialects(*names: str) -> tuple[Any, ...]:
    """The ATen and the edge operator for each name, such as ``add.Tensor``."""
    return tuple(attrgetter(name)(dialect) for name in names for dialect in (aten, edge))


def is_tensor(value: Any) -> bool:
    """Whether an operand is a node that gives one tensor."""
    return isinstance(value, Node) and isinstance(value.meta.get("val"), torch.Tensor)


def is_float(value: Any) -> bool:
    """Whether an operand is a node that gives a floating-point tensor."""
    return is_tensor(value) and dtype_of(value).is_floating_point


def is_quantized(node: Node) -> bool:
    """Whether an operator reads a dequantized tensor. For graphs whose q and dq are not yet folded."""
    return any(each.target in DEQUANTIZE_OPS for each in node.all_input_nodes)


def shape_of(node: Node) -> list[Size]:
    """The traced shape of a tensor node."""
    return list(node.meta["val"].shape)


def dtype_of(node: Node) -> torch.dtype:
    """The traced dtype of a tensor node."""
    return node.meta["val"].dtype


def operands(node: Node) -> dict[str, Any]:
    """The arguments of an operator by name, defaults included, with each size node's value in its place."""
    schema = schema_of(aten_op(node.target)).arguments
    named = {each.name: each.default_value for each in schema}
    named |= dict(zip((each.name for each in schema), node.args, strict=False)) | dict(node.kwargs)

    def resolve(argument: Node) -> Any:
        value = argument.meta.get("val")
        return value if is_size_node(argument) or isinstance(value, SYMBOLIC) else argument

    return dict(map_arg(named, resolve))


def first_input(node: Node) -> Node:
    """The tensor that an operator works on."""
    return node.all_input_nodes[0]


def input_qparams(node: Node) -> Any:
    """The folded quantization parameters of the first input, or None in float."""
    return node.meta.get("input_qparams", {}).get(0)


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
        """The operator of ``node``, with the arguments that are named changed."""
        names = [each.name for each in schema_of(aten_op(node.target)).arguments]
        args = [changed.pop(name, each) for name, each in zip(names, node.args, strict=False)]
        return self(node.target, *args, **{**node.kwargs, **changed})


def same_shape(left: list[Size], right: list[Size]) -> bool:
    """Whether two shapes agree over the declared ranges."""
    return len(left) == len(right) and all(map(always_equal, left, right))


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


class Rewrite(UnorderedPass):
    """Replaces nodes one at a time, in control-flow submodules too, without retracing the graph."""

    targets: ClassVar[Collection[Any]] = ()
    exported_program: Any = None  # The pass manager sets it for the length of a run.

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        """Raises ``Declined`` if ``node``, one of the ``targets``, cannot be lowered for the TOSA ``spec``.

        The partitioner asks this of the edge program, before any pass has run.
        """

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        """Whether this pass lowers ``node``, one of the ``targets``, whatever Arm's support checks say."""
        return False

    def is_taken(self, node: Node) -> bool:
        """``takes``, for the target that is being lowered to."""
        return self.takes(node, current_spec())

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        """The node that replaces ``node``, ``node`` itself if it was edited in place, or None to leave it."""
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        return PassResult(graph_module, self.rewrite_all(graph_module))

    def applies_to(self, node: Node) -> bool:
        """Whether to offer ``node`` to ``rewrite``."""
        return node.target in self.targets

    def _rewritten(self, node: Node, build: Builder) -> Node | None:
        return self.rewrite(node, build)

    def rewrite_all(self, graph_module: GraphModule) -> bool:
        """Offers each node that the pass applies to to ``rewrite``, and tells whether any changed."""
        modified = False
        for module in graph_modules(graph_module):
            nodes = [n for n in module.graph.nodes if n.op == "call_function" and self.applies_to(n)]
            if not nodes:
                continue
            changed, count, ops = False, len(module.graph.nodes), dialect_of(module)
            with tracing(module) as fake_mode:
                for node in (each for each in nodes if not is_erased(each)):
                    replacement = self._rewritten(node, Builder(node, fake_mode, ops))
                    changed |= replacement is not None
                    if replacement not in (None, node):
                        node.replace_all_uses_with(replacement)
                        module.graph.erase_node(node)
            if changed or count != len(module.graph.nodes):
                module.graph.eliminate_dead_code()
                module.recompile()
                modified = True
        return modified

    def retraced(self, graph_module: GraphModule) -> GraphModule:
        """The same graph, with each node's shape and dtype worked out again."""
        return ArmPass.call(self, graph_module).graph_module


class Respelling(Rewrite):
    """A ``Rewrite`` of an operator that is valid as it stands. One that it declines is left as it is.

    So is one that the user's configuration keeps out of quantization.
    """

    def _rewritten(self, node: Node, build: Builder) -> Node | None:
        if build.ops is aten and node.meta.get(DISALLOW_TFA):
            return None
        try:
            return self.rewrite(node, build)
        except (Declined, GuardError):
            return None


class Correction(Rewrite):
    """A ``Rewrite`` that stands before a stock pass in its bases, and leaves static graphs to that pass.

    Where stock is wrong on a static graph too, a subclass overrides ``call_stock``.
    """

    def call(self, graph_module: GraphModule) -> PassResult:
        if has_dynamic_shapes(graph_module.graph):
            return super().call(graph_module)
        return self.call_stock(graph_module)

    def call_stock(self, graph_module: GraphModule) -> PassResult:
        """Runs the stock pass."""
        return super(Rewrite, self).call(graph_module)
