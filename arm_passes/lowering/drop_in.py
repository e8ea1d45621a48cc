"""Finds our class for a stock one. The wiring patch calls this, so that stock's name gives our class."""

from functools import cache

from arm_passes.lowering.partition import partitioner
from arm_passes.lowering.pipeline import quantizer
from arm_passes.upstream.hooks import HookedPartitioner, HookedQuantizer


@cache
def corrected_class(cls: type) -> type:
    """Our subclass of an Arm partitioner or quantizer class, or of a user's subclass of one."""
    if issubclass(cls, HookedPartitioner | HookedQuantizer):
        return cls
    for module, role in ((partitioner, "Partitioner"), (quantizer, "Quantizer")):
        for ours in (getattr(module, family + role) for family in ("EthosU", "Vgf", "TOSA")):
            stock = next(base for base in ours.__mro__ if base.__module__.startswith("executorch."))
            if cls is stock:
                return ours
            if issubclass(cls, stock):
                return type(cls)(cls.__name__, (cls, ours), {"__module__": cls.__module__})  # type: ignore[misc]
    raise TypeError(f"{cls.__name__} is neither an Arm partitioner nor an Arm quantizer")
