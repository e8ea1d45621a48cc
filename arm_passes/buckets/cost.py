"""The memory and the cycles that one bucket takes."""

import math
from typing import Any

from tosa.DType import DType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from arm_passes.buckets.manifest import Cost
from arm_passes.buckets.method import Method

__all__ = ["cost_of", "live_bytes"]

_WIDTHS = {DType.INT16: 2, DType.FP16: 2, DType.BF16: 2, DType.INT32: 4, DType.FP32: 4, DType.INT48: 8}


def _listed(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _peak(block: Any) -> int:
    operators = [each for each in _listed(block, "Operators") if each.Op() != Op.CONST]
    sizes = {
        tensor.Name(): math.prod(_listed(tensor, "Shape")) * _WIDTHS.get(tensor.Type(), 1)
        for tensor in _listed(block, "Tensors")
    }
    last_use = {name: step for step, each in enumerate(operators) for name in _listed(each, "Inputs")}
    returned, peak = set(_listed(block, "Outputs")), 0
    live: set[bytes] = set()
    for step, operator in enumerate(operators):
        live.update(name for name in _listed(operator, "Outputs") if name in sizes and name not in returned)
        peak = max(peak, sum(sizes[name] for name in live))
        live = {name for name in live if last_use.get(name, step) > step}
    return peak


def live_bytes(tosa: bytes) -> int:
    """The most that a static TOSA graph's intermediate tensors take at once, with no operators fused."""
    regions = _listed(TosaGraph.GetRootAs(tosa), "Regions")
    return max(_peak(block) for region in regions for block in _listed(region, "Blocks"))


def cost_of(method: Method, plan: Any, shared_bytes: int) -> Cost:
    """``plan`` is the method's ``ExecutionPlan``. Delegates run in turn, and so reuse their scratch."""
    compiled = method.delegates.values()
    scratch = [
        live_bytes(each.tosa) if each.scratch_bytes is None else each.scratch_bytes for each in compiled
    ]
    fast = [each.fast_scratch_bytes for each in compiled if each.fast_scratch_bytes is not None]
    cycles = [each.cycles for each in compiled if each.cycles is not None]
    return Cost(
        flash_bytes=sum(len(delegate.processed_bytes) for delegate in method.delegates),
        shared_bytes=shared_bytes,
        scratch_bytes=max(scratch, default=0),
        planned_bytes=sum(plan.non_const_buffer_sizes),
        fast_scratch_bytes=max(fast, default=None),
        cycles=sum(cycles) if cycles else None,
    )
