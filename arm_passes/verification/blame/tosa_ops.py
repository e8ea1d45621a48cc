"""The operators of the TOSA dialect, which upstream gives fake kernels only, written in torch.

They serve to tell a right graph from a wrong one between passes. The verdict on a model always comes from
Arm's reference model. Operands arrive with their zero points subtracted, and tensors are channels-last.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = Sequence[int]

# These take the zero points of their first two operands from the node's metadata.
ZERO_POINT_OPERANDS = {"CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "MATMUL"}


def _as(result: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point or dtype == torch.bool:
        return result.to(dtype)
    limits = torch.iinfo(dtype)
    return (result.double() + 0.5).floor().clamp(limits.min, limits.max).to(dtype)


def _accumulated(result: Tensor, operand: Tensor) -> Tensor:
    return _as(result, operand.dtype if operand.is_floating_point() else torch.int32)


def _innermost_first(pad: Ints) -> list[int]:
    return [each for pair in reversed(list(zip(pad[::2], pad[1::2], strict=True))) for each in pair]


def _windowed(x: Tensor, kernel: Ints, stride: Ints, pad: Ints, value: float = 0) -> Tensor:
    """``x`` channels-first and padded. Unlike torch, TOSA allows no remainder after the last window."""
    x = F.pad(x.double().movedim(-1, 1), _innermost_first(pad), value=value)
    if min(pad) < 0 or any((n - k) % s for n, k, s in zip(x.shape[2:], kernel, stride, strict=True)):
        raise ValueError("the windows do not cover the padded input exactly")
    return x


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor, stride: Ints, pad: Ints, dilation: Ints, groups: int = 1
) -> Tensor:
    extent = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[1:-1], dilation, strict=True)]
    convolve: Any = F.conv2d if x.dim() == 4 else F.conv3d
    padded = _windowed(x, extent, stride, pad)
    result = convolve(padded, weight.double().movedim(-1, 1), None, stride, 0, dilation, groups)
    return _accumulated(result.movedim(1, -1) + bias, x)


def _depthwise(x: Tensor, weight: Tensor, bias: Tensor, stride: Ints, pad: Ints, dilation: Ints) -> Tensor:
    filters = weight.flatten(2).permute(2, 0, 1).unsqueeze(-1)
    return _convolution(x, filters, bias, stride, pad, dilation, groups=x.shape[-1])


def _transposed(x: Tensor, weight: Tensor, bias: Tensor, out_pad: Ints, stride: Ints) -> Tensor:
    result = F.conv_transpose2d(x.double().movedim(-1, 1), weight.double().permute(3, 0, 1, 2), None, stride)
    return _accumulated(F.pad(result, _innermost_first(out_pad)).movedim(1, -1) + bias, x)


def _max_pool(x: Tensor, kernel: Ints, stride: Ints, pad: Ints) -> Tensor:
    padded = _windowed(x, kernel, stride, pad, -torch.inf)
    return _as(F.max_pool2d(padded, list(kernel), list(stride)).movedim(1, -1), x.dtype)


def _average_pool(
    x: Tensor, zero: Tensor, out_zero: Tensor, kernel: Ints, stride: Ints, pad: Ints, _: Any
) -> Tensor:
    total, covered = (
        F.avg_pool2d(_windowed(each, kernel, stride, pad), list(kernel), list(stride))
        for each in (x.double() - zero, torch.ones_like(x))
    )
    return _as((total / covered).movedim(1, -1) + out_zero, x.dtype)


def _pad(x: Tensor, padding: Ints, value: float = 0) -> Tensor:
    if min(padding) < 0:
        raise ValueError("PAD takes no negative padding")
    return F.pad(x, _innermost_first(padding), value=value)


def _slice(x: Tensor, start: Ints, size: Ints) -> Tensor:
    for axis, (first, length) in enumerate(zip(start, size, strict=True)):
        if first < 0 or length < 1:
            raise ValueError("SLICE takes no negative start and no empty size")
        x = x.narrow(axis, first, length)
    return x


def _rescale(
    x: Tensor, dtype: torch.dtype, scale: Sequence[float], zero: int, out_zero: int, **flags: bool
) -> Tensor:
    if any(flags.values()):
        raise NotImplementedError("unsigned RESCALE")
    factor = torch.tensor(scale[0] if len(scale) == 1 else scale, dtype=torch.float64)
    return _as((x.double() - zero) * factor + out_zero, dtype)


def _table(x: Tensor, table: Tensor) -> Tensor:
    if x.dtype == torch.int8:
        return table.flatten()[x.long() + 128]
    entries, index, fraction = table.flatten().int(), (x.long() + 32768) >> 7, x.int() & 127
    return (entries[index] << 7) + (entries[index + 1] - entries[index]) * fraction


def _resize(x: Tensor, scale: Ints, offset: Ints, border: Ints, *, resize_mode: str) -> Tensor:
    result = x.double()
    for axis, numerator, denominator, start, end in zip(
        (1, 2), scale[::2], scale[1::2], offset, border, strict=True
    ):
        last = x.shape[axis] - 1
        position = torch.arange((last * numerator - start + end) // denominator + 1) * denominator + start
        index, fraction = position // numerator, position % numerator
        if resize_mode == "nearest":
            result = result.index_select(axis, (index + (2 * fraction >= numerator)).clamp(0, last))
            continue
        near, far = (result.index_select(axis, each.clamp(0, last)) for each in (index, index + 1))
        weight = fraction.reshape(-1, *[1] * (3 - axis))
        # An integer result is left scaled by the numerators, for a RESCALE to undo.
        result = (near * (numerator - weight) + far * weight) / (numerator if x.is_floating_point() else 1)
    return result.to(x.dtype) if resize_mode == "nearest" else _accumulated(result, x)


def _scatter(values: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return values.scatter(1, indices.long().unsqueeze(-1).expand_as(updates), updates)


def _shift_right(x: Tensor, by: Tensor, round: bool = False) -> Tensor:
    carry = ((x >> (by - 1).clamp(min=0)) & 1) * (by > 0) if round else 0
    return (x >> by) + carry


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis, nan_mode=None: reduce(x, axis, keepdim=True).to(x.dtype)


def _on_shapes(function: Callable[..., int]) -> Callable[..., list[int]]:
    return lambda *shapes: [function(*sizes) for sizes in zip(*shapes, strict=True)]


_AS_IN_TORCH = (
    "abs add bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos erf exp floor greater greater_equal log "
    "logical_and logical_not logical_or logical_xor pow reciprocal rsqrt sigmoid sin sub tanh"
)

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name.upper(): getattr(torch, name) for name in _AS_IN_TORCH.split()},
    "ARGMAX": lambda x, axis, nan_mode=None: x.argmax(axis).int(),
    "ARITHMETIC_RIGHT_SHIFT": _shift_right,
    "AVG_POOL2D": _average_pool,
    "AVG_POOL2D_ADAPTIVE": _average_pool,
    "CAST": lambda x, dtype: (x.round() if x.is_floating_point() and not dtype.is_floating_point else x).to(
        dtype
    ),
    "CLAMP": lambda x, low, high, nan_mode=None: x.clamp(low, high).to(x.dtype),
    "CONCAT": lambda tensors, axis: torch.cat(tensors, axis),
    "CONV2D": _convolution,
    "CONV3D": _convolution,
    "DEPTHWISE_CONV2D": _depthwise,
    "EQUAL": torch.eq,
    "GATHER": lambda values, indices: values.take_along_dim(indices.long().unsqueeze(-1), 1),
    "IDENTITY": torch.clone,
    "INTDIV": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "LOGICAL_LEFT_SHIFT": torch.bitwise_left_shift,
    "MATMUL": lambda x, y: _accumulated(x.double() @ y.double(), x),
    "MAXIMUM": lambda x, y, nan_mode=None: torch.maximum(x, y),
    "MAX_POOL2D": _max_pool,
    "MAX_POOL2D_ADAPTIVE": _max_pool,
    "MINIMUM": lambda x, y, nan_mode=None: torch.minimum(x, y),
    "MUL": lambda x, y, shift=0: (
        x * y if x.is_floating_point() else _as(x.double() * y / 2**shift, torch.int32)
    ),
    "NEGATE": torch.neg,
    "PAD": _pad,
    "REDUCE_ALL": _reduction(torch.all),
    "REDUCE_ANY": _reduction(torch.any),
    "REDUCE_MAX": _reduction(torch.amax),
    "REDUCE_MIN": _reduction(torch.amin),
    "REDUCE_PRODUCT": _reduction(torch.prod),
    "REDUCE_SUM": _reduction(torch.sum),
    "RESCALE": _rescale,
    "RESHAPE": torch.reshape,
    "RESIZE": _resize,
    "REVERSE": lambda x, axis: x.flip(axis),
    "SCATTER": _scatter,
    "SELECT": torch.where,
    "SLICE": _slice,
    "TABLE": _table,
    "TILE": lambda x, multiples: x.repeat(multiples),
    "TRANSPOSE": torch.permute,
    "TRANSPOSE_CONV2D": _transposed,
    # A shape is a list of ints.
    "ADD_SHAPE": _on_shapes(operator.add),
    "CONCAT_SHAPE": lambda shapes: list(itertools.chain(*shapes)),
    "CONST_SHAPE": list,
    "DIM": lambda x, axis: [x.shape[axis]],
    "DIV_CEIL_SHAPE": _on_shapes(lambda a, b: -(-a // b)),
    "DIV_FLOOR_SHAPE": _on_shapes(operator.floordiv),
    "MAX_SHAPE": _on_shapes(max),
    "MIN_SHAPE": _on_shapes(min),
    "MOD_SHAPE": _on_shapes(operator.mod),
    "MUL_SHAPE": _on_shapes(operator.mul),
    "SLICE_SHAPE": lambda shape, start, size: shape[start[0] : start[0] + size[0]],
    "SUB_SHAPE": _on_shapes(operator.sub),
}
