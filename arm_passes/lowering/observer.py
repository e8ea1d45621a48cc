"""Lets a tool watch each pass run, in stock ExecuTorch's pipeline as well as in ours."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Reports to ``observer`` what Arm's pipelines do on this thread."""
    from arm_passes.lowering import driver

    driver.install()
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


def relower(lowered_module: Any) -> bytes:
    """The TOSA of an Arm delegate, lowered again by the pipeline that made it."""
    from arm_passes.lowering import driver

    program, specs = lowered_module.original_module, lowered_module.compile_specs
    return driver.lower_to_tosa(program, lowered_module.backend_id, specs).tosa
