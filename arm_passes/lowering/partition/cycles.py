"""Splits the partitions that depend on themselves, through the CPU or through each other.

Arm's partitioner takes float operators out of a quantized partition after it has checked for that.
"""

import graphlib
import operator
from collections import defaultdict
from itertools import filterfalse
from typing import Any

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.symbolic.canonical import is_size_node
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import QUANTIZE_OPS, TAG


def _is_from_inputs(node: Node) -> bool:
    """Whether a node is a size that will be recomputed from the program's inputs, whatever it reads now."""
    value = node.meta.get("val")
    return is_size_node(node) and not (isinstance(value, SYMBOLIC) and free_unbacked_symbols(value))


def _has_cycle(graph: Graph) -> bool:
    needs: dict[Any, set[Any]] = defaultdict(set)
    for node in filterfalse(_is_from_inputs, graph.nodes):
        owner = node.meta.get(TAG, node)
        operands = (each.meta.get(TAG, each) for each in node.all_input_nodes if each.op == "call_function")
        needs[owner] |= set(operands) - {owner}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError:
        return True
    return False


def split_cycles(graph: Graph, tags: set[str]) -> set[str]:
    """Splits partitions until none depends on its own results, and returns the tags that are then in use."""
    if not _has_cycle(graph):
        return tags
    # For each node, the most partition exits on any path to the output. Operators with the same count can
    # share a partition, and each then runs as late as it can.
    exits: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        tag = node.meta.get(TAG)
        exits[node] = max(
            (
                exits[u] + (tag in tags and u.meta.get(TAG) != tag)
                for u in filterfalse(_is_from_inputs, node.users)
            ),
            default=0,
        )
    members = [node for node in graph.nodes if node.op == "call_function" and node.meta.get(TAG) in tags]
    for node in members:
        if (
            node.target in (operator.getitem, *QUANTIZE_OPS)
            and node.all_input_nodes[0].meta.get(TAG) == node.meta[TAG]
        ):
            exits[node] = exits[node.all_input_nodes[0]]
    unused = {node.meta[TAG] for node in members}
    for node in members:
        node.meta[TAG] += f"_{exits[node]}"
    return tags - unused | {node.meta[TAG] for node in members}
