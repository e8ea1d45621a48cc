"""What lowering tells its user. Imports no torch."""

from dataclasses import dataclass


class CpuFallbackWarning(UserWarning):
    """Part of a program stays on the CPU for a reason that its author may not expect."""


@dataclass(frozen=True)
class CpuOperator:
    """An operator that was not delegated. ``failed_pass`` names the pass that failed on it, if any."""

    node: str
    operator: str
    reason: str
    source: str | None = None
    failed_pass: str | None = None


class InternalErrorWarning(RuntimeWarning):
    """A pass of this package raised by mistake. The program is still right, but more of it is on the CPU."""
