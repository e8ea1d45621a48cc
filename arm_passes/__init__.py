"""Makes ExecuTorch's Arm backend correct under dynamic shapes.

Names load on first use, so importing the package imports neither torch nor ExecuTorch.

PYTEST_DONT_REWRITE keeps pytest, which has a plugin here, from warning if it is imported after this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arm_passes.version import __version__ as __version__

if TYPE_CHECKING:
    from arm_passes.lowering.drop_in import corrected_class
    from arm_passes.lowering.partition.partitioner import EthosUPartitioner, TOSAPartitioner, VgfPartitioner
    from arm_passes.lowering.pipeline.pass_list import pass_list
    from arm_passes.lowering.pipeline.quantizer import EthosUQuantizer, TOSAQuantizer, VgfQuantizer
    from arm_passes.lowering.records import CpuFallbackWarning, CpuOperator, InternalErrorWarning
    from arm_passes.model.accuracy.api import quantize
    from arm_passes.running.runtime.backends import register_backends
    from arm_passes.verification.api import verify
    from arm_passes.verification.report.report import Report

_HOMES = {
    "CpuFallbackWarning": "lowering.records",
    "CpuOperator": "lowering.records",
    "EthosUPartitioner": "lowering.partition.partitioner",
    "EthosUQuantizer": "lowering.pipeline.quantizer",
    "InternalErrorWarning": "lowering.records",
    "Report": "verification.report.report",
    "TOSAPartitioner": "lowering.partition.partitioner",
    "TOSAQuantizer": "lowering.pipeline.quantizer",
    "VgfPartitioner": "lowering.partition.partitioner",
    "VgfQuantizer": "lowering.pipeline.quantizer",
    "corrected_class": "lowering.drop_in",
    "pass_list": "lowering.pipeline.pass_list",
    "quantize": "model.accuracy.api",
    "register_backends": "running.runtime.backends",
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
    "quantize",
    "register_backends",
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
