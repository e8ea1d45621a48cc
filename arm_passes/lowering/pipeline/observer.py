"""Lets a tool watch each pass run, in stock ExecuTorch's pipeline as well as in ours."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule


@dataclass
class Step:
    """One run of one pass. ``program`` is None in the quantizer's pipeline."""

    name: str
    graph_pass: Any
    graph_module: GraphModule
    program: ExportedProgram | None
    modified: bool = False


class Observer:
    """Override what you need. Passes edit graphs in place, so copy what you keep."""

    def delegate_started(self, program: ExportedProgram) -> None:
        """A partition is about to be lowered."""

    def pass_started(self, step: Step) -> None:
        """``step.graph_module`` is the graph before the pass."""

    def pass_finished(self, step: Step) -> None:
        """``step.graph_module`` is the graph as the pass left it."""

    def pass_failed(self, step: Step, error: Exception) -> None:
        """The pass raised."""

    def delegate_finished(self, tosa: bytes) -> None:
        """The partition was serialized."""


observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
