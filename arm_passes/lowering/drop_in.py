"""Finds our class for a stock one. The wiring patch calls this, so that stock's name gives our class."""

from functools import cache

from arm_passes.lowering import partitioner, quantizer


@cache
def corrected_class(cls: type) -> type:
    """Our subclass of an Arm partitioner or quantizer class, or of a user's subclass of one."""
    for module, names in (
        (partitioner, ("EthosUPartitioner", "VgfPartitioner", "TOSAPartitioner")),
        (quantizer, ("EthosUQuantizer", "VgfQuantizer", "TOSAQuantizer")),
    ):
        if issubclass(cls, module._Corrected):
            return cls
        for ours in (getattr(module, name) for name in names):
            stock = next(base for base in ours.__mro__ if base.__module__.startswith("executorch."))
            if cls is stock:
                return ours
            if issubclass(cls, stock):
                return type(cls)(cls.__name__, (cls, ours), {"__module__": cls.__module__})
    raise TypeError(f"{cls.__name__} is neither an Arm partitioner nor an Arm quantizer")
