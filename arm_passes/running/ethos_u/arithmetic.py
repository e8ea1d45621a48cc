"""The NPU's integer arithmetic, on int64 arrays."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from arm_passes.upstream.formats.ethos_u_errors import UnsupportedStreamError


class Mode(enum.IntEnum):
    """The values of a register field. Any other value is one that the interpreter does not support."""

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UnsupportedStreamError(f"{cls.__name__} mode {value}")


class Rounding(Mode):
    """As the U85 numbers them. Vela picks its other modes for TensorFlow Lite only."""

    DOUBLE = 0
    HALF_UP = 1
    DOWN = 5


class Pooling(Mode):
    MAX = 0
    AVERAGE = 1
    REDUCE_SUM = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARGMAX_X = 6


class Elementwise(Mode):
    MUL = 0
    ADD = 1
    SUB = 2
    MIN = 3
    MAX = 4
    ABS = 6
    CLZ = 7
    SHR = 8
    SHL = 9
    DIV = 11
    EQUAL = 16
    NOT_EQUAL = 17
    GREATER_EQUAL = 18
    GREATER = 19
    AND = 33
    OR = 34
    XOR = 35
    NOT = 36
    AND_NOT = 42


UNARY: dict[Elementwise, Callable[..., np.ndarray]] = {
    Elementwise.ABS: np.abs,
    Elementwise.CLZ: lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
    Elementwise.NOT: np.invert,
}
BINARY: dict[Elementwise, Callable[..., np.ndarray]] = {
    Elementwise.MUL: np.multiply,
    Elementwise.ADD: np.add,
    Elementwise.SUB: np.subtract,
    Elementwise.MIN: np.minimum,
    Elementwise.MAX: np.maximum,
    Elementwise.SHL: np.left_shift,
    Elementwise.DIV: lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // np.maximum(abs(b), 1)),
    # True is -1, so that a comparison can serve as a mask.
    Elementwise.EQUAL: lambda a, b: np.where(a == b, -1, 0),
    Elementwise.NOT_EQUAL: lambda a, b: np.where(a != b, -1, 0),
    Elementwise.GREATER_EQUAL: lambda a, b: np.where(a >= b, -1, 0),
    Elementwise.GREATER: lambda a, b: np.where(a > b, -1, 0),
    Elementwise.AND: np.bitwise_and,
    Elementwise.OR: np.bitwise_or,
    Elementwise.XOR: np.bitwise_xor,
    Elementwise.AND_NOT: lambda a, b: a & ~b,
}


def rescale(values: Any, multiplier: Any, shift: Any, rounding: Rounding, double_at: int = 0) -> np.ndarray:
    """``values * multiplier / 2**shift``. Double rounding adds a second term at bit 30 - ``double_at``."""
    if np.ndim(shift) == 0 and shift == 0 and np.ndim(multiplier) == 0 and multiplier == 1:
        return values
    if int(np.abs(values).max()) * int(np.max(multiplier)) >= 2**61:  # Python's integers do not overflow.
        values = values.astype(object)
    scaled = values * multiplier
    if rounding != Rounding.DOWN:
        scaled += np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
    if rounding == Rounding.DOUBLE:
        second = np.where(shift > 31 - double_at, 1 << (30 - double_at), 0)
        scaled += np.where(values < 0, -second, second)
    return np.asarray(scaled >> shift, np.int64)


def interpolate(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Looks int16 values up in 512 pairs of base and slope. The result has 7 bits of fraction."""
    pairs, offset = table.astype(np.int64), values + 32768
    return (pairs[offset >> 7, 0] << 7) + pairs[offset >> 7, 1] * (offset & 127)
