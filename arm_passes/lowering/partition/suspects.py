"""After one operator has failed, finds similar ones and gives each a partition for a dry run of its own."""

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.lowering.partition.dry_run import Failure
from arm_passes.lowering.provenance import named_nodes
from arm_passes.upstream.arm import DEQUANTIZE_OPS, QUANTIZE_OPS, TAG


def kind_of(node: Node) -> tuple[Any, ...]:
    """Operator, arguments and shapes. Nodes of one kind fail alike, so one dry run covers them all."""

    def describe(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [describe(each) for each in argument]
        return argument.meta.get("val") if isinstance(argument, Node) else argument

    return node.target, str(describe([node, node.args, list(node.kwargs.items())]))


def like_those_that_failed(failures: Sequence[Failure], nodes: dict[str, Node]) -> list[str]:
    """Nodes that call a failed operator with other arguments or shapes; one node for each kind."""
    culprits = [
        nodes[name] for each in failures if len(each.origins) == 1 for name in each.origins if name in nodes
    ]
    targets, known = {node.target for node in culprits}, set(map(kind_of, culprits))
    kinds = {kind_of(node): name for name, node in nodes.items() if node.target in targets}
    return [name for kind, name in kinds.items() if kind not in known]


def _with_conversions(node: Node) -> list[Node]:
    results = [node, *(user for user in node.users if user.target is operator.getitem)]
    before = [each for each in node.all_input_nodes if each.target in DEQUANTIZE_OPS]
    return [
        *results,
        *before,
        *(user for each in results for user in each.users if user.target in QUANTIZE_OPS),
    ]


def isolate(program: ExportedProgram, groups: Iterable[Collection[str]]) -> list[str]:
    """Tags each group of operators, with their q and dq, as a partition of its own; and nothing else."""
    nodes, tags = dict(named_nodes(program.graph_module)), list[str]()
    tagged = {node for node in nodes.values() if node.meta.pop(TAG, None)}
    for names in groups:
        members = tagged.intersection(each for name in names for each in _with_conversions(nodes[name]))
        if not any(TAG in each.meta for each in members):
            tags.append(tag := f"alone{len(tags)}")
            for each in members:
                each.meta[TAG] = tag
    return tags
