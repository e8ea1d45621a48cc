"""Declines a copy of int32 values on the U55 and U65, if its last axis is longer than 32,768.

Vela 5.2.0 means to split such a copy, but cuts the tensor down to the first part instead.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, is_tensor
from arm_passes.passes.base.rewrite import LEAVE, Answer, Declined, Rewrite
from arm_passes.passes.ethos_u.vela_graph import (
    LONGEST_AXIS,
    is_reshape,
    is_u85,
    kind_of,
    readers_of,
    sizes_of,
    source_of,
)

_WIDEST = LONGEST_AXIS // 2  # The NPU copies each value as two of 16 bits.
_JOINS = ("CONCAT", "PAD", "TILE")


def _copied_by(node: Node) -> list[Node]:
    """The tensors that vela copies for this operator. It fuses other slices and reshapes into a neighbour."""
    if kind_of(node) in _JOINS:
        return [each for each in node.all_input_nodes if is_tensor(each) and dtype_of(each) == dtype_of(node)]
    is_moved = kind_of(node) == "SLICE" or (is_reshape(node) and source_of(node).op == "placeholder")
    return [node] if is_moved and any(kind_of(each) == "output" for each in readers_of(node)) else []


class DeclineWideCopiesPass(Rewrite):
    """Runs after every pass that adds a copy."""

    def decide(self, node: Node) -> Answer:
        if is_u85() or not is_tensor(node) or dtype_of(node) != torch.int32:
            return LEAVE
        if any(size > _WIDEST for each in _copied_by(node) for size in sizes_of(each)[-1:]):
            raise Declined(f"on this target, vela copies only {_WIDEST} int32 values along a last axis")
        return LEAVE
