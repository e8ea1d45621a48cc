"""Finds and repairs symbolic values that sit raw in a node's arguments."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from arm_passes.symbolic import emit
from arm_passes.symbolic.recipes import Call
from arm_passes.symbolic.sources import SYMBOLIC, layout_facts, size_facts
from arm_passes.upstream.torch_private import HigherOrderOperator, schema_of


class RawSymInt(NamedTuple):
    """A SymInt, SymFloat or SymBool in the arguments of ``node``, which belongs to ``module``."""

    node: Node
    value: Any
    module: GraphModule


def graph_modules(root: torch.nn.Module) -> list[GraphModule]:
    """``root`` and its control-flow submodules, parents first."""
    return [module for module in root.modules() if isinstance(module, GraphModule)]


def all_nodes(root: torch.nn.Module) -> list[Node]:
    """The nodes of ``root`` and of its control-flow submodules."""
    return [node for module in graph_modules(root) for node in module.graph.nodes]


def raw_values(arguments: Any) -> list[Any]:
    """The symbolic values in a nest of arguments."""
    found: list[Any] = []
    map_aggregate(arguments, lambda leaf: found.append(leaf) if isinstance(leaf, SYMBOLIC) else None)
    return found


def find_raw_symints(graph_module: GraphModule) -> Iterator[RawSymInt]:
    """Yields each raw symbolic value in args or kwargs, in submodules too."""
    for module in graph_modules(graph_module):
        for node in module.graph.nodes:
            for value in raw_values((node.args, node.kwargs)):
                yield RawSymInt(node, value, module)


def repair_raw_symints(graph_module: GraphModule, *, mode: Literal["live", "input-rooted"]) -> int:
    """Replaces every raw symbolic value by a node, and returns how many there were.

    ``"live"`` asks the nearest tensor that has the value as a size, stride or storage offset, the node's
    own inputs first; a value that no tensor has is computed from the inputs. If any value has no
    producer, no argument is changed.
    """
    if mode not in ("live", "input-rooted"):
        raise ValueError(f"mode must be 'live' or 'input-rooted', got {mode!r}")
    found = list(find_raw_symints(graph_module))
    modules = {raw.node: raw.module for raw in found}
    edits = [
        (node, *_repaired(graph_module, module, node, mode == "live")) for node, module in modules.items()
    ]
    for node, args, kwargs in edits:
        node.args, node.kwargs = args, kwargs
    if found:
        for module in graph_modules(graph_module):
            module.recompile()
    return len(found)


def _repaired(root: GraphModule, module: GraphModule, node: Node, live: bool) -> tuple[Any, Any]:
    def produce(name: str, value: Any) -> Any:
        if not isinstance(value, SYMBOLIC):
            return value
        with module.graph.inserting_before(node):
            return (live and _live_query(node, value, name)) or _input_rooted(root, module, value)

    def repair(name: str, argument: Any) -> Any:
        return map_aggregate(argument, partial(produce, name))

    parameters = getattr(schema_of(node.target), "arguments", ())
    names = [parameter.name for parameter in parameters] + [""] * len(node.args)
    return tuple(map(repair, names, node.args)), {
        name: repair(name, each) for name, each in node.kwargs.items()
    }


def _nearest_first(node: Node) -> Iterator[Node]:
    yield from node.all_input_nodes
    while (node := node.prev).op != "root":
        yield node


def _live_query(node: Node, value: Any, argument_name: str) -> Node | None:
    # In a contiguous tensor a stride often equals a size; the parameter's name tells which is meant.
    is_layout = argument_name in ("stride", "storage_offset")
    for facts in (layout_facts, size_facts) if is_layout else (size_facts, layout_facts):
        for tensor in _nearest_first(node):
            for expr, recipe in facts(tensor):
                if isinstance(recipe, Call) and expr == value.node.expr:
                    return emit.live_query(node.graph, recipe.target, *recipe.args)
    return None


def _input_rooted(root: GraphModule, module: GraphModule, value: Any) -> Any:
    try:
        return emit.materialize_symints(module.graph, [value])[0]
    except emit.NoProducerError:
        if not _pass_in_from_caller(root, module, value):
            raise
    return emit.materialize_symints(module.graph, [value])[0]


def _pass_in_from_caller(root: GraphModule, module: GraphModule, value: Any) -> bool:
    """Makes ``value`` one more operand of the control-flow operator that calls ``module``."""
    for parent in graph_modules(root):
        for call in parent.graph.nodes:
            if not isinstance(call.target, HigherOrderOperator):
                continue
            attributes = [
                getattr(parent, str(n.target), None) for n in call.all_input_nodes if n.op == "get_attr"
            ]
            bodies = [body for body in attributes if isinstance(body, GraphModule)]
            if module not in bodies or not isinstance(call.args[-1], list | tuple):
                continue
            with parent.graph.inserting_before(call):
                call.update_arg(len(call.args) - 1, (*call.args[-1], _input_rooted(root, parent, value)))
            for body in bodies:
                with body.graph.inserting_before(next(n for n in body.graph.nodes if n.op != "placeholder")):
                    operand = body.graph.placeholder("size")
                operand.target, operand.meta["val"] = operand.name, value
            return True
    return False
