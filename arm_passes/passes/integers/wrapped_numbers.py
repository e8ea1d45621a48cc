"""``i < 200`` or ``i + 200``, with ``i`` an int8 tensor -> the same with -56; ``mask == 2`` -> in int64

torch wraps an integer that the tensor's dtype cannot hold. Stock raises, or takes 2 for True, and some of
ExecuTorch's kernels do not wrap it.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import ARITHMETIC, BITWISE, COMPARISONS, DIVISIONS, SUMS
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, is_tensor, operands, operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.symbolic.ranges import bounds

_IN_PLACE = {f"{name}_" for name in ARITHMETIC | DIVISIONS}
_NAMES = ARITHMETIC | BITWISE | COMPARISONS | DIVISIONS | SUMS | _IN_PLACE | {"__and__", "__or__", "__xor__"}


def _changes(node: Node) -> dict[str, Any]:
    """The operand that must change, by name: the wrapped number, or the booleans to be cast."""
    named = operands(node)
    tensor, other = ("self", "other") if is_tensor(named["self"]) else ("other", "self")
    x, number = named[tensor], named[other]
    if not is_tensor(x) or is_float(node) or not isinstance(number, int | torch.SymInt):
        return {}
    if (dtype := dtype_of(x)) == torch.bool:  # Stock leaves the number in ``mask * 2`` as it is.
        is_lost = isinstance(number, int) and number not in (0, 1) and operator_of(node) not in ARITHMETIC
        return {tensor: x} if is_lost else {}
    if dtype.is_floating_point or dtype.is_complex:
        return {}
    # Sizes are taken to fit 32 bits, whatever the product of the declared maxima.
    if (info := torch.iinfo(dtype)).bits >= 32 and isinstance(number, torch.SymInt):
        return {}
    low, high = bounds(number)
    fits = info.min <= low and high <= info.max
    return {} if fits else {other: (number - info.min) % 2**info.bits + info.min}


class WrapNumbersPass(Respelling):
    """Makes each integer fit the dtype of the tensor that it meets."""

    targets = _NAMES

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_tensor(node) and _changes(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        ((name, value),) = _changes(node).items()
        if is_tensor(value):
            return build.again(node, **{name: build.cast(value, torch.int64)})
        if operator_of(node) in SUMS and dtype_of(node) == torch.int32:
            # Such a sum is meant to wrap too, and TOSA leaves an int32 sum that overflows undefined.
            wide = {"other" if name == "self" else "self": build.cast(first_input(node), torch.int64)}
            return build.cast(build.again(node, **wide), torch.int32)
        return build.again(node, **{name: value})
