"""Sizes as graph nodes, for any FX pass. Imports torch only."""

from arm_passes.symbolic.emit import (
    NoProducerError,
    create_size_node,
    create_storage_offset_node,
    create_stride_node,
    materialize_symints,
)
from arm_passes.symbolic.raw import RawSymInt, find_raw_symints, repair_raw_symints
from arm_passes.symbolic.user_passes import RawSymIntWarning
from arm_passes.symbolic.watch import RawSymIntError, forbid_raw_symints

__all__ = [
    "NoProducerError",
    "RawSymInt",
    "RawSymIntError",
    "RawSymIntWarning",
    "create_size_node",
    "create_storage_offset_node",
    "create_stride_node",
    "find_raw_symints",
    "forbid_raw_symints",
    "materialize_symints",
    "repair_raw_symints",
]
