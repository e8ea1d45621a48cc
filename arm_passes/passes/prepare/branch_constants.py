"""A tensor that a pass has stored in a branch of a ``cond``, or in the body of a loop
-> a buffer of the model, which the branch gets as one more operand

That is how ``torch.export`` hands a branch its weights. It cannot decompose a branch that holds a tensor.
"""

import itertools
import operator
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.symbolic.raw import graph_modules

# Each passes its last argument, a list, on to the last inputs of its graphs.
_CALLERS = {"cond", "map_impl", "scan", "while_loop"}


def _attributes(module: GraphModule, nodes: list[Node], kind: type) -> dict[Node, Any]:
    values = {each: operator.attrgetter(str(each.target))(module) for each in nodes if each.op == "get_attr"}
    return {node: value for node, value in values.items() if isinstance(value, kind)}


def _add_input(branch: GraphModule, name: str, like: Node) -> Node:
    first_step = next(each for each in branch.graph.nodes if each.op != "placeholder")
    with branch.graph.inserting_before(first_step):
        added = branch.graph.placeholder(name)
    added.meta = dict(like.meta)
    return added


def _lift(module: GraphModule, call: Node) -> bool:
    branches = list(_attributes(module, call.all_input_nodes, GraphModule).values())
    held = [
        (branch, *each)
        for branch in branches
        for each in _attributes(branch, list(branch.graph.nodes), torch.Tensor).items()
    ]
    for holder, node, value in held:
        taken = {each.name for graph in (module, *branches) for each in graph.graph.nodes}.union(dir(module))
        name = next(each for each in map("_lifted_{}".format, itertools.count()) if each not in taken)
        module.register_buffer(name, value.detach())
        with module.graph.inserting_before(call):
            operand = module.graph.get_attr(name)
        operand.meta = dict(node.meta)
        call.args = (*call.args[:-1], (*call.args[-1], operand))  # type: ignore[misc]
        inputs = {branch: _add_input(branch, name, node) for branch in branches}
        node.replace_all_uses_with(inputs[holder])
        holder.graph.erase_node(node)
    for holder, target in {(holder, str(node.target)) for holder, node, _ in held}:
        delattr(holder, target)
    for each in (module, *branches) if held else ():
        each.recompile()
    return bool(held)


def lift_branch_constants(model: GraphModule) -> bool:
    """Lifts from the innermost graph outwards, and tells whether there was anything to lift."""
    calls = [
        (module, node)
        for module in reversed(graph_modules(model))
        for node in module.graph.nodes
        if node.op == "call_function" and getattr(node.target, "__name__", "") in _CALLERS
    ]
    return sum(itertools.starmap(_lift, calls)) > 0


class LiftBranchConstantsPass(GraphPass):
    """Needs no traced values, which a converted branch lacks."""

    def call(self, graph_module: GraphModule) -> PassResult:
        return PassResult(graph_module, lift_branch_constants(graph_module))
