"""A tensor (height, width, depth) in memory, as the registers describe it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from arm_passes.running.ethos_u.memory import Memory
from arm_passes.upstream.formats.ethos_u_commands import Registers, bits, signed
from arm_passes.upstream.formats.ethos_u_errors import UnsupportedStreamError

_BRICK = 16  # In the NHCWB16 layout, channels are stored in bricks of 16.


@dataclass(frozen=True)
class FeatureMap:
    """``name`` is IFM or IFM2 for an operation's inputs, and OFM for its output."""

    name: str
    registers: Registers
    memory: Memory

    def __getitem__(self, register: str) -> int:
        return self.registers[f"{self.name}_{register}"]

    @property
    def dtype(self) -> np.dtype:
        """Bit 0 of PRECISION says whether it is signed, and two more give the logarithm of its bytes."""
        size = 1 << bits(self["PRECISION"], 1 if self.name == "OFM" else 2, 2)
        return np.dtype(f"<i{size}" if bits(self["PRECISION"], 0) else f"<u{size}")

    @property
    def zero_point(self) -> int:
        return self.number(self["ZERO_POINT"])

    def number(self, word: int) -> int:
        """The value of a 16-bit register, which is signed if this feature map is."""
        return signed(word, 16) if self.dtype.kind == "i" else word

    def read(self, shape: Sequence[int]) -> np.ndarray:
        pieces = list(self._pieces(shape))  # This checks the bounds before anything is allocated.
        values = np.empty(shape, np.int64)
        for where, view in pieces:
            values[where] = view.reshape(*view.shape[:2], -1)
        return values

    def write(self, values: np.ndarray) -> None:
        for where, view in self._pieces(values.shape):
            view[...] = values[where].reshape(view.shape)

    def _pieces(self, shape: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
        """Yields slices of the tensor, each with its memory. Four tiles let a rolling buffer wrap around."""
        (height, width, depth), dtype = shape, self.dtype
        stride_y, stride_x, stride_c = (signed(self[f"STRIDE_{axis}"], 40) for axis in "YXC")
        strides = (stride_y, stride_x, stride_c, dtype.itemsize)
        runs = [(0, 1, depth)]  # The first brick, how many, and the channels of each. NHWC is one deep brick.
        if bits(self["PRECISION"], 6, 2):
            runs = [(0, depth // _BRICK, _BRICK), (depth // _BRICK, 1, depth % _BRICK)]
            if width > 1 and stride_x != _BRICK * dtype.itemsize:
                raise UnsupportedStreamError("a gap between the columns of bricks")
        for lower, right in product((0, 1), repeat=2):
            rows, columns = self[f"HEIGHT{right}_M1"] + 1, self["WIDTH0_M1"] + 1
            top, bottom = (rows, height) if lower else (0, min(rows, height))
            left, end = (columns, width) if right else (0, min(columns, width))
            for first, count, channels in runs:
                if min(size := (bottom - top, end - left, count, channels)) > 0:
                    address = self[f"BASE{2 * lower + right}"] + first * stride_c
                    view = self.memory.view(self["REGION"], address, size, strides, dtype, self.name == "OFM")
                    yield (
                        np.s_[top:bottom, left:end, _BRICK * first : _BRICK * first + count * channels],
                        view,
                    )
