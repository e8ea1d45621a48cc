"""One canonical set of size nodes per graph: input-rooted, shared, and none of them dead."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from arm_passes.symbolic.emit import NoProducerError, materialize_symints
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.torch_private import is_symbolic, pytree


def is_size_node(node: Any) -> bool:
    """Whether ``node`` computes a number from sizes."""
    if not isinstance(node, Node) or node.op != "call_function":
        return False
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def is_dynamic(value: Any) -> bool:
    """Whether a traced value, or a list of them, is symbolic or has a symbolic dimension."""
    if isinstance(value, torch.Tensor):
        return is_symbolic(value) and any(is_dynamic(size) for size in value.shape)
    if isinstance(value, list | tuple):
        return any(map(is_dynamic, value))
    return isinstance(value, SYMBOLIC) and bool(value.node.expr.free_symbols)


def touches_dynamic(node: Node) -> bool:
    """Whether the result or any operand of ``node`` is dynamic."""
    return any(is_dynamic(each.meta.get("val")) for each in (node, *node.all_input_nodes))


def has_dynamic_shapes(graph: Graph) -> bool:
    """Whether any value in ``graph`` is dynamic."""
    return any(is_dynamic(node.meta.get("val")) for node in graph.nodes)


def replace_input(user: Node, old: Node, new: Any) -> None:
    """``Node.replace_input_with`` for a replacement that may be a plain number."""
    if isinstance(new, Node):
        user.replace_input_with(old, new)
    else:
        user.args, user.kwargs = torch.fx.map_arg((user.args, user.kwargs), lambda n: new if n is old else n)


def erase_dead_sizes(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> None:
    """Erases the size nodes that nothing uses."""
    for node in reversed(graph.nodes):
        if not node.users and is_size_node(node) and not node.is_impure() and not keep(node):
            graph.erase_node(node)


def reroot_sizes(graph: Graph) -> bool:
    """Recomputes every size from the inputs, so that no tensor is kept alive or shared by a size query.

    Returns whether the graph changed. A size that the inputs do not determine stays as it is.
    """
    count, changed = len(graph.nodes), False
    for node in [node for node in graph.nodes if is_size_node(node)]:
        for user in [user for user in node.users if not is_size_node(user) and user.op != "output"]:
            try:
                with graph.inserting_before(user):
                    (rooted,) = materialize_symints(graph, [node.meta["val"]])
            except NoProducerError:
                break
            if rooted is not node:
                replace_input(user, node, rooted)
                changed = True
    erase_dead_sizes(graph)
    return changed or count != len(graph.nodes)


def settle_fixed_sizes(graph: Graph) -> bool:
    """A size that export has fixed is still a SymInt, which a pass may take for one that varies.

    Makes each a plain int, and returns whether there were any. Call this in the graph's fake mode.
    """

    def plain(size: Any) -> Any:
        return size if is_dynamic(size) else int(size)

    def settled(value: torch.Tensor) -> torch.Tensor:
        if not any(isinstance(size, torch.SymInt) and not is_dynamic(size) for size in value.shape):
            return value
        changed.append(value)
        return value.new_empty_strided([*map(plain, value.shape)], [*map(plain, value.stride())])

    changed: list[torch.Tensor] = []
    for node in (each for each in graph.nodes if "val" in each.meta):
        node.meta["val"] = pytree.tree_map_only(torch.Tensor, settled, node.meta["val"])
    if changed:
        reroot_sizes(graph)
    return bool(changed)
