"""Recipes: small graphs that are cut out of a model, share its parameters, and can be put back."""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from arm_passes.upstream.torch_private import real_tensors

RECIPE = "arm_passes_recipe"  # An attribute of a stand-in's tensor: a retrace keeps that, but not its node.
CORRECTION = "arm_passes_correction"  # The key under which a bookmark's meta has its recipe.


@torch.library.custom_op("arm_passes::bookmark", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def _bookmark(result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Follows the two ends of a folded norm through Arm's passes. The tag keeps it from being folded."""
    return result.clone()


_bookmark.register_fake(lambda result, source: torch.empty_like(result))
BOOKMARK = torch.ops.arm_passes.bookmark.default


def recipe_for(model: GraphModule, result: Node, inputs: Sequence[Node] = ()) -> GraphModule:
    """The part of ``model`` that computes ``result`` from ``inputs`` and from attributes, which it shares."""
    needed, pending = set[Node](), [result]
    while pending:
        if (node := pending.pop()) not in needed and node not in inputs:
            needed.add(node)
            pending += node.all_input_nodes
    graph = Graph()
    copies = {each: graph.placeholder(each.name) for each in inputs}
    for node in sorted(needed):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[result])
    return GraphModule(model, graph)


def _attribute(model: GraphModule, name: str, value: torch.Tensor) -> Node:
    """A node for ``value``, which is registered under ``name`` unless another tensor has that."""
    path, _, stem = name.rpartition(".")
    owner: torch.nn.Module = model
    for part in filter(None, path.split(".")):
        if not hasattr(owner, part):
            owner.add_module(part, torch.nn.Module())
        owner = getattr(owner, part)
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(1)))
    leaf = next(each for each in names if getattr(owner, each, value) is value)
    if not hasattr(owner, leaf):
        register = (
            owner.register_parameter if isinstance(value, torch.nn.Parameter) else owner.register_buffer
        )
        register(leaf, value)  # type: ignore[arg-type]
    return model.graph.get_attr(f"{path}.{leaf}".lstrip("."))


def as_constant(model: GraphModule, node: Node, recipe: GraphModule) -> Node:
    """Replaces ``node`` by an attribute that holds the present result of its ``recipe``."""
    with real_tensors(), torch.no_grad():
        value = recipe().clone(memory_format=torch.contiguous_format)
    with model.graph.inserting_after(node):
        constant = _attribute(model, f"_{node.name}", torch.nn.Parameter(value, requires_grad=False))
    constant.meta = dict(node.meta)
    node.replace_all_uses_with(constant)
    return constant


def stand_in(model: GraphModule, node: Node, fake_mode: Any) -> Node:
    """Replaces ``node``, which depends on attributes alone, by a constant that carries its recipe."""
    constant = as_constant(model, node, recipe := recipe_for(model, node))
    value = attrgetter(str(constant.target))(model)
    setattr(value, RECIPE, recipe)
    with real_tensors():
        constant.meta["val"] = fake_mode.from_tensor(value, static_shapes=True)
    return constant


def inline(model: GraphModule, recipe: GraphModule, *inputs: Node) -> Node:
    """Copies ``recipe`` to the insertion point, with the recipe of each stand-in that it reads."""
    copies = dict(zip(recipe.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in recipe.graph.find_nodes(op="get_attr"):
        value = attrgetter(node.target)(recipe)
        inner = getattr(value, RECIPE, None)
        copies[node] = inline(model, inner) if inner else _attribute(model, node.target, value)
    return model.graph.graph_copy(recipe.graph, copies)  # type: ignore[return-value]
