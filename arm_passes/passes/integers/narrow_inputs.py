"""An input of 8 or 16 bits that the model converts to float, such as a camera's frame or PCM audio.

Before quantization: ``x.permute(...).float()`` -> ``x.float().permute(...)``
After it: ``quantize(x.float())`` -> ``quantize(dequantize(x, scale=1, zero_point=0))``, which is one RESCALE

TOSA has no uint8 tensors, and only RESCALE can read one. So stock leaves the cast, each operator before it
and the quantization after it on the CPU.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import CASTS, MOVES
from arm_passes.passes.base.nodes import aten, dtype_of, first_input, is_tensor, operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE

_NARROW = (torch.uint8, torch.int8, torch.int16)


def _is_narrow_input(node: Node) -> bool:
    return node.op == "placeholder" and is_tensor(node) and dtype_of(node) in _NARROW


def _moves_before(cast: Node) -> list[Node]:
    """The operators that only move the elements which ``cast`` converts, in their order."""
    moves, source = list[Node](), first_input(cast)
    while operator_of(source) in MOVES and dtype_of(source) == dtype_of(first_input(source)):
        moves.insert(0, source)
        source = first_input(source)
    return moves


class ConvertInputsFirstPass(Respelling):
    """The moves are then quantized with the rest of the model."""

    targets = CASTS

    def decide(self, node: Node) -> Answer:
        moves = _moves_before(node) if dtype_of(node) == torch.float32 else []
        return REWRITE if moves and _is_narrow_input(first_input(moves[0])) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        moves = _moves_before(node)
        x = build.cast(first_input(moves[0]), torch.float32)
        for move in moves:
            x = build(move.target, x, *move.args[1:], **move.kwargs)
        # A cast gives dense strides, and a later view may rely on them.
        return build(aten.clone.default, x, memory_format=node.kwargs.get("memory_format"))


class RescaleInputsPass(Respelling):
    """For the whole edge program, since it moves the cast into a delegate."""

    targets = CASTS

    def decide(self, node: Node) -> Answer:
        x = first_input(node)
        is_quantized = dtype_of(node) == torch.float32 and all(user.target == QUANTIZE for user in node.users)
        if not (is_quantized and _is_narrow_input(x)):
            return LEAVE
        return REWRITE if node.meta["val"].dim_order() == x.meta["val"].dim_order() else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x = first_input(node)
        limits = torch.iinfo(dtype_of(x))
        return build(DEQUANTIZE, x, 1.0, 0, limits.min, limits.max, dtype_of(x))
