"""Tells a bug of this package from an operator that a pass cannot lower."""

import traceback
import warnings

from torch.fx import Node

from arm_passes.lowering.provenance import source_line
from arm_passes.lowering.records import CpuFallbackWarning, InternalErrorWarning
from arm_passes.passes.base.rewrite import Declined
from arm_passes.symbolic import NoProducerError
from arm_passes.symbolic.guards import GuardError

EXPECTED = (Declined, GuardError, NoProducerError)

# These modules run on behalf of any pass, so their frames do not tell whose error it is.
_CARRIERS = ("arm_passes.upstream.tracing.retrace", "executorch.backends.arm._passes.arm_pass")


def _modules(error: BaseException) -> list[str]:
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]


def raised_by_us(error: BaseException) -> bool:
    """Whether ``error`` began in this package, and is not a way of declining."""
    return not isinstance(error, EXPECTED) and _modules(error)[-1].startswith("arm_passes.")


def is_our_bug(error: BaseException, graph_pass: object) -> bool:
    """Whether ``error`` came from our code in ``graph_pass``, and is not a way of declining."""
    passes = ("arm_passes.passes.", "arm_passes.symbolic.", "executorch.backends.arm._passes.")
    working = [
        type(graph_pass).__module__,
        *(m for m in _modules(error) if m.startswith(passes) and m not in _CARRIERS),
    ]
    is_typo = isinstance(error, NameError) and raised_by_us(error)
    return not isinstance(error, EXPECTED) and (is_typo or working[-1].startswith("arm_passes."))


def warn_of_bug(error: BaseException, where: str, outcome: str = "The operator stays on the CPU") -> None:
    """Reports ``error`` with its traceback."""
    frames = "".join(traceback.format_tb(error.__traceback__)[-3:])
    warnings.warn(
        f"INTERNAL ERROR in arm_passes: {where} raised {error!r}. This is a bug in arm_passes, not in your "
        f"model; please report it. {outcome}.\n{frames}",
        InternalErrorWarning,
        stacklevel=2,
    )


def warn_of_crash(error: BaseException, pass_name: str, node: Node) -> None:
    """Reports that one of Arm's passes has crashed on ``node``, and goes on without it."""
    line = source_line(node)
    cause = str(error).partition("\n")[0]
    warnings.warn(
        f"Arm's {pass_name} raised {type(error).__name__} on {node.name}: {cause}. The pass leaves that "
        "operator as it is, so it may stay on the CPU." + (f"\n{line}" if line else ""),
        CpuFallbackWarning,
        stacklevel=2,
    )
