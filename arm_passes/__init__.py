"""Makes ExecuTorch's Arm backend correct under dynamic shapes.

Names load on first use, so importing the package imports neither torch nor ExecuTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arm_passes.lowering.drop_in import corrected_class
    from arm_passes.lowering.fallback import CpuFallbackWarning, CpuOperator
    from arm_passes.lowering.faults import InternalErrorWarning
    from arm_passes.lowering.partitioner import EthosUPartitioner, TOSAPartitioner, VgfPartitioner
    from arm_passes.lowering.pass_list import pass_list
    from arm_passes.lowering.quantizer import EthosUQuantizer, TOSAQuantizer, VgfQuantizer
    from arm_passes.verification.api import verify
    from arm_passes.verification.report import Report

__version__ = "0.1.0"

_HOMES = {
    "CpuFallbackWarning": "lowering.fallback",
    "CpuOperator": "lowering.fallback",
    "EthosUPartitioner": "lowering.partitioner",
    "EthosUQuantizer": "lowering.quantizer",
    "InternalErrorWarning": "lowering.faults",
    "Report": "verification.report",
    "TOSAPartitioner": "lowering.partitioner",
    "TOSAQuantizer": "lowering.quantizer",
    "VgfPartitioner": "lowering.partitioner",
    "VgfQuantizer": "lowering.quantizer",
    "corrected_class": "lowering.drop_in",
    "pass_list": "lowering.pass_list",
    "verify": "verification.api",
}

__all__ = [
    "CpuFallbackWarning",
    "CpuOperator",
    "EthosUPartitioner",
    "EthosUQuantizer",
    "InternalErrorWarning",
    "Report",
    "TOSAPartitioner",
    "TOSAQuantizer",
    "VgfPartitioner",
    "VgfQuantizer",
    "corrected_class",
    "pass_list",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("passes", "symbolic", "testing"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
