"""What our partitioner stores in ``node.meta``, which is the only data that exir hands on to the backend."""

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
class DryRunResults:
    """The TOSA from each partition's dry run, by fingerprint, kept until the backend asks for it."""

    lowered: dict[Any, Lowered] = field(default_factory=dict)
    settle: Callable[[ExportedProgram, dict[str, Any]], None] | None = None
    """Does the dry runs. It is called once, just before exir cuts the program into partitions."""

    facts: When = When.ALWAYS
    """What the partitioner knows of the target, for the table of passes."""

    def __deepcopy__(self, memo: Any) -> "DryRunResults":
        return self


class Mark(NamedTuple):
    """Passes copy ``meta``, so a node made deep in the pipeline still names the operator it came from."""

    origin: str
    results: DryRunResults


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


def pop_dry_run_result(program: ExportedProgram) -> Lowered | None:
    """Removes and returns the result of this partition's dry run, if there is one."""
    mark = _mark_of(program)
    return mark.results.lowered.pop(fingerprint(program), None) if mark else None


def settle_marked(program: ExportedProgram, tags: dict[str, Any]) -> bool:
    """Finishes the partitioning of each partitioner that marked ``program``. Returns whether any did."""
    marks = (node.meta.get(MARK) for _, node in named_nodes(program.graph_module))
    waiting = [results for results in dict.fromkeys(mark.results for mark in marks if mark) if results.settle]
    for results in waiting:
        settle, results.settle = results.settle, None
        settle(program, tags)  # type: ignore[misc]
    return bool(waiting)
