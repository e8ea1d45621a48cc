"""Tells a bug of this package from an operator that a pass cannot lower."""

import traceback
import warnings

from arm_passes.lowering.records import InternalErrorWarning
from arm_passes.passes.rewrite import Declined
from arm_passes.symbolic import NoProducerError
from arm_passes.symbolic.guards import GuardError

EXPECTED = (Declined, GuardError, NoProducerError)

# Frames that only carry a pass's work out.
_CARRIERS = ("arm_passes.upstream.retrace", "executorch.backends.arm._passes.arm_pass")


def is_our_bug(error: BaseException, graph_pass: object) -> bool:
    """Whether ``error`` came from our code in ``graph_pass``, and is not a way of declining."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    passes = ("arm_passes.passes.", "arm_passes.symbolic.", "executorch.backends.arm._passes.")
    working = [
        type(graph_pass).__module__,
        *(m for m in modules if m.startswith(passes) and m not in _CARRIERS),
    ]
    is_typo = isinstance(error, NameError) and modules[-1].startswith("arm_passes.")
    return not isinstance(error, EXPECTED) and (is_typo or working[-1].startswith("arm_passes."))


def warn_of_bug(error: BaseException, where: str) -> None:
    """Reports ``error`` with its traceback."""
    frames = "".join(traceback.format_tb(error.__traceback__)[-3:])
    warnings.warn(
        f"INTERNAL ERROR in arm_passes: {where} raised {error!r}. This is a bug in arm_passes, not in your "
        f"model; please report it. The operator stays on the CPU.\n{frames}",
        InternalErrorWarning,
        stacklevel=2,
    )
