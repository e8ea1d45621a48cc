"""Reasons to decline an operator that show only once the program is tagged and has its real constants."""

from collections.abc import Container, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.symbolic.canonical import is_size_node
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.arm import TAG


def _escapes_as_int64(node: Node) -> bool:
    """Whether an int64 result leaves its partition. Arm's checks assume that its readers are inside."""
    return getattr(node.meta.get("val"), "dtype", None) == torch.int64 and any(
        user.meta.get(TAG) != node.meta.get(TAG) and not is_size_node(user) for user in node.users
    )


def late_reasons(program: ExportedProgram, tags: Container[str], spec: Any) -> Iterator[tuple[Node, str]]:
    """Each node with one of the ``tags`` that must stay on the CPU after all, and why."""
    for node in all_nodes(program.graph_module):
        if node.op != "call_function" or node.meta.get(TAG) not in tags:
            continue
        if _escapes_as_int64(node) and not spec.support_extension("int64"):
            yield node, "TOSA would hand its int64 result back as int32"
