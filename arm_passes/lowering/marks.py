"""What our partitioner leaves in ``node.meta``: the one thing that reaches the backend unchanged."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.lowering.provenance import named_nodes
from arm_passes.passes.pipeline import When

MARK = "arm_passes"


class Lowered(NamedTuple):
    """A partition's TOSA, and its program after the passes, where a backend goes on to read that."""

    tosa: bytes
    program: ExportedProgram | None
    dumps: dict[str, bytes]
    """The intermediate files that the user asked for. They are written only if this TOSA is used."""


@dataclass(eq=False)
class TrialResults:
    """The partitions that were lowered on trial, by fingerprint, until the backend asks for them."""

    lowered: dict[Any, Lowered] = field(default_factory=dict)
    settle: Callable[[ExportedProgram, dict[str, Any]], None] | None = None
    """Lowers them. It is called once, with the program and the tags that exir is about to cut it by."""

    facts: When = When.ALWAYS
    """What the partitioner knows of the target, for the table of passes."""

    def __deepcopy__(self, memo: Any) -> "TrialResults":
        return self


class Mark(NamedTuple):
    """Passes copy ``meta``, so a node made deep in the pipeline still names the operator it came from."""

    origin: str
    results: TrialResults


def _mark_of(program: ExportedProgram) -> Mark | None:
    # exir also copies marks to the getitem nodes after a delegate, which another partitioner may take.
    for node in program.graph.nodes:
        if node.op == "call_function" and node.target is not operator.getitem and MARK in node.meta:
            return node.meta[MARK]
    return None


def is_marked(program: ExportedProgram) -> bool:
    """Whether our partitioner made this partition."""
    return _mark_of(program) is not None


def facts_in(program: ExportedProgram | None) -> When:
    mark = program and _mark_of(program)
    return mark.results.facts if mark else When.ALWAYS


def origin_of(node: Node) -> str | None:
    """The operator of the partitioned program that ``node`` came from."""
    return node.meta[MARK].origin if MARK in node.meta else None


def fingerprint(program: ExportedProgram) -> tuple[Any, ...]:
    """Equal for two partitions of one program if they hold the same operators, wired in the same order."""
    index = {node: position for position, node in enumerate(program.graph.nodes)}
    return tuple(
        (origin_of(node) if node.op == "call_function" else node.op, *map(index.get, node.all_input_nodes))
        for node in index
    )


def take_trial_result(program: ExportedProgram) -> Lowered | None:
    """The result of this partition's trial, handed out once."""
    mark = _mark_of(program)
    return mark.results.lowered.pop(fingerprint(program), None) if mark else None


def settle_marked(program: ExportedProgram, tags: dict[str, Any]) -> bool:
    """Settles each plan that has marked ``program``, and tells whether there was one."""
    marks = (node.meta.get(MARK) for _, node in named_nodes(program.graph_module))
    waiting = [results for results in dict.fromkeys(mark.results for mark in marks if mark) if results.settle]
    for results in waiting:
        settle, results.settle = results.settle, None
        settle(program, tags)  # type: ignore[misc]
    return bool(waiting)
