"""Which operators exir keeps whole for the delegate, and what becomes of one left on the CPU."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from arm_passes.lowering.partition.boundaries import TAG
from arm_passes.passes.rewrite import Builder, aten, dtype_of, first_input, operands, shape_of, tracing
from arm_passes.passes.size_values import ARITHMETIC, FILLS
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import aten_op, edge
from arm_passes.upstream.exir import set_graph_module
from arm_passes.upstream.torch_private import FakeTensorMode


def _float_instance(target: Any) -> Node:
    """An unquantized call of ``target``, such as a decomposition might yet produce."""
    graph = Graph()
    x = graph.placeholder("x")
    node = graph.call_function(target, (x, [1], [0]))
    for each in (x, node, graph.call_function(torch.ops.aten.neg.default, (node,))):
        each.meta["val"] = x.meta.get("val", _FLOAT_TENSOR)
    return node


_NO_KERNEL = (operator.pow, torch.sym_sqrt)  # type: ignore[attr-defined]
_TENSOR_ARITHMETIC = ARITHMETIC | dict.fromkeys(_NO_KERNEL, edge.pow.Tensor_Tensor)
_FLOAT_TENSOR = FakeTensorMode().from_tensor(torch.empty(2))
# Whether Arm keeps a roll depends on its arguments. Only the other two decompose into one.
ROLLS = (aten.roll.default, aten.fft_fftshift.default, aten.fft_ifftshift.default)


def uniformly_kept(
    program: ExportedProgram, targets: list[Any], keeps: Callable[[Node], bool]
) -> list[Any] | None:
    """The ``targets`` to keep, if ``keeps`` says the same of all calls of each; otherwise None.

    Given a list without a filter, exir traces the program once less, which is a fifth of all its time.
    """
    nodes = [node for module in graph_modules(program.graph_module) for node in module.graph.nodes]
    for node in nodes:
        is_lowered = aten_op(node.target) is not node.target or hasattr(
            program.graph_module, "lowered_module_0"
        )
        is_unusual = getattr(node.meta.get("val"), "dtype", None) == torch.float64 or node.target in ROLLS
        if is_lowered or is_unusual:  # After lowering, exir uses the filter to excuse what is left.
            return None
    verdicts = {each: each not in ROLLS and keeps(_float_instance(each)) for each in targets}
    if any(keeps(node) != verdicts[node.target] for node in nodes if node.target in verdicts):
        return None
    return [target for target, kept in verdicts.items() if kept]


def _core_pad(node: Node, build: Builder) -> Node:
    x, (_, amounts, mode, value) = first_input(node), operands(node).values()
    if mode == "constant":
        return build(edge.constant_pad_nd.default, x, amounts, value or 0)
    if mode != "circular":
        kind = "reflection" if mode == "reflect" else "replication"
        return build(getattr(edge, f"{kind}_pad{len(amounts) // 2}d").default, x, amounts)
    for axis, before, after in zip(
        reversed(range(len(shape_of(x)))), amounts[::2], amounts[1::2], strict=False
    ):
        size = shape_of(x)[axis]
        # Three copies in a row hold every position that wraps at most once.
        x = build(
            edge.slice_copy.Tensor,
            build(edge.cat.default, [x, x, x], axis),
            axis,
            size - before,
            2 * size + after,
        )
    return x


def _as_tensor(size: Any, build: Builder) -> Node:
    """A real function of sizes, in float64 tensors."""
    if not isinstance(size, Node) or not any(each.target in _NO_KERNEL for each in _size_tree(size)):
        return build(edge.full.default, [], size, dtype=torch.float64)
    arguments = [_as_tensor(each, build) for each in (*size.args, 0.5)[:2]]
    return build(_TENSOR_ARITHMETIC[size.target], *arguments)


def _size_tree(size: Node) -> list[Node]:
    return [size, *(each for part in filter(is_size_node, size.all_input_nodes) for each in _size_tree(part))]


def _with_kernels(node: Node, build: Builder) -> Node | None:
    if node.target == edge.pad.default:
        return _core_pad(node, build)
    number = node.args[node.target != torch.ops.aten.scalar_tensor.default] if node.target in FILLS else None
    tree = _size_tree(number) if isinstance(number, Node) and is_size_node(number) else []
    real = [each for each in tree if any(part.target in _NO_KERNEL for part in _size_tree(each))]
    if not real or not all(each.target in _TENSOR_ARITHMETIC for each in real):
        return None
    return build.expand(build.cast(_as_tensor(number, build), dtype_of(node)), shape_of(node))


def decompose_undelegated(program: ExportedProgram) -> None:
    """The runtime has no kernel for ``aten.pad``, which was kept for the delegate, or for a size's power."""
    for module in graph_modules(program.graph_module):
        for node in [
            n for n in module.graph.nodes if TAG not in n.meta and n.target in (edge.pad.default, *FILLS)
        ]:
            with tracing(module) as fake_mode:
                if (replacement := _with_kernels(node, Builder(node, fake_mode))) is None:
                    continue
            node.replace_all_uses_with(replacement)
            module.graph.erase_node(node)
            module.recompile()
            set_graph_module(program, program.graph_module)  # It may have been an output.


def detach_fills(program: ExportedProgram) -> bool:
    """Turns each delegated ``full_like`` into ``full``: Ethos-U refuses an input that is never read."""
    graph = program.graph
    fills = [n for n in graph.find_nodes(op="call_function", target=edge.full_like.default) if TAG in n.meta]
    for node in fills:
        with tracing(program.graph_module) as fake_mode:
            full = Builder(node, fake_mode)(
                edge.full.default, shape_of(node), node.args[1], dtype=dtype_of(node)
            )
        node.replace_all_uses_with(full)
    if fills:
        graph.eliminate_dead_code()
        set_graph_module(program, program.graph_module)
    return bool(fills)
