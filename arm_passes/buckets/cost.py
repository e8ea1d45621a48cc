"""The memory and the cycles that one bucket takes."""

import math
from typing import Any

from arm_passes.buckets.manifest import Cost
from arm_passes.model.lower import Method
from arm_passes.upstream.flatbuffer import Block, read_blocks

_WIDTHS = {"INT16": 2, "FP16": 2, "BF16": 2, "INT32": 4, "FP32": 4, "INT48": 8}


def _peak(block: Block) -> int:
    operators = [each for each in block.operators if each.name != "CONST"]
    sizes = {name: math.prod(shape) * _WIDTHS.get(dtype, 1) for name, (dtype, shape) in block.tensors.items()}
    last_use = {name: step for step, each in enumerate(operators) for name in each.inputs}
    returned, peak = set(block.outputs), 0
    live: set[str] = set()
    for step, operator in enumerate(operators):
        live.update(name for name in operator.outputs if name in sizes and name not in returned)
        peak = max(peak, sum(sizes[name] for name in live))
        live = {name for name in live if last_use.get(name, step) > step}
    return peak


def live_bytes(tosa: bytes) -> int:
    """The most that a static TOSA graph's intermediate tensors take at once, with no operators fused."""
    return max(map(_peak, read_blocks(tosa)))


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
