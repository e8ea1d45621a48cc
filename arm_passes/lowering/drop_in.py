"""Finds our class for a stock one.

The wiring patch and ``python -m arm_passes`` call this, so that stock's name gives our class.
"""

from functools import cache
from typing import Any

from arm_passes.lowering.partition import partitioner
from arm_passes.lowering.pipeline import quantizer
from arm_passes.upstream.hooks import HookedPartitioner, HookedQuantizer


def _blank(cls: type) -> Any:
    return object.__new__(corrected_class(cls))


def _combined(cls: type, ours: type) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        # pickle finds a class by its name, which leads to the user's class and not to this one.
        return _blank, (cls if type(self) is combined else type(self),), self.__getstate__()

    members = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__reduce_ex__": reduce}
    combined = type(cls)(cls.__name__, (cls, ours), members)  # type: ignore[misc]
    return combined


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
                return _combined(cls, ours)
    raise TypeError(f"{cls.__name__} is neither an Arm partitioner nor an Arm quantizer")
