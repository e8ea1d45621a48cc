"""The Ethos-U55 and U65. The largest U65 has two cores, which take turns with the output channels."""

from collections.abc import Callable

import numpy as np

from arm_passes.running.ethos_u.arithmetic import (
    BINARY,
    UNARY,
    Elementwise,
    Mode,
    Pooling,
    Rounding,
    interpolate,
    rescale,
)
from arm_passes.running.ethos_u.feature_map import FeatureMap
from arm_passes.running.ethos_u.memory import INTERNAL
from arm_passes.running.ethos_u.npu import HIGHEST, LOWEST, Npu
from arm_passes.running.ethos_u.weights import Layout, u55_weights
from arm_passes.upstream.formats.ethos_u_commands import bits, signed
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

_FIRST_TABLE = 16  # A value of ACTIVATION.
_TABLE_BYTES = 2048  # The tables are at the end of a core's shared buffer.
_SCALE_REGISTERS = ("SCALE0_BASE", "WEIGHT2_BASE")  # One for each core.


class U55Rounding(Mode):
    """Named as in ``Rounding``."""

    DOUBLE = 0
    HALF_UP = 2


def _rounding(feature_map: FeatureMap) -> Rounding:
    return Rounding[U55Rounding(bits(feature_map["PRECISION"], 14, 2)).name]


class U55(Npu):
    @property
    def _cores(self) -> int:
        return 1 + self.registers["PARALLEL_MODE"]

    def _store(self, values: np.ndarray) -> None:
        self.ofm.write(self._activated(values + self.ofm.zero_point).astype(self.ofm.dtype))

    def _activated(self, values: np.ndarray) -> np.ndarray:
        word, dtype = self.registers["ACTIVATION"], self.ofm.dtype
        function, has_forced_range = bits(word, 0, 5), bits(word, 12, 3)
        values = (
            self.clipped(values) if dtype.itemsize < 4 or has_forced_range else values.clip(LOWEST, HIGHEST)
        )
        if not function:
            return values
        if function < _FIRST_TABLE or dtype.itemsize == 4:
            raise UnsupportedStreamError(f"activation {function} with an output of {dtype}")
        address = self.hardware.shared_bytes // self._cores - _TABLE_BYTES + 256 * (function - _FIRST_TABLE)
        if dtype.itemsize == 2:
            return (interpolate(self.memory.view(INTERNAL, address, (512, 2), dtype="<i2"), values) + 64) >> 7
        return self.memory.view(INTERNAL, address, (256,), dtype=dtype)[values - np.iinfo(dtype).min]

    def _scaled(self, values: np.ndarray, feature_map: FeatureMap, double_at: int = 0) -> np.ndarray:
        word = feature_map["SCALE"]
        return rescale(values, bits(word, 0, 32), bits(word, 32, 6), _rounding(feature_map), double_at)

    def finish(self, sums: np.ndarray, combine: Callable[..., np.ndarray] = np.add) -> None:
        sums = signed(sums, 40 if self.registers["ACC_FORMAT"] == 1 else 32)
        if bits(self.ofm["PRECISION"], 8):  # One scale for all channels, and no bias.
            self._store(self._scaled(sums, self.ofm))
            return
        table = np.zeros((3, self.shape[2]), np.int64)
        for core in range(min(self._cores, self.shape[2])):
            own = table[:, core :: self._cores]
            own[...] = self.channel_scales(self.registers[_SCALE_REGISTERS[core]], own.shape[1], 5, 4)
        bias, multiplier, shift = table
        self._store(rescale(sums + bias, multiplier, shift, _rounding(self.ofm)))

    def weights(self, layout: Layout) -> np.ndarray:
        return self.decode(u55_weights, layout, min(self._cores, layout.outputs))

    def pool(self, parameter: int) -> None:
        """An average without padding is a sum, which the output's scale divides."""
        is_sum = parameter == Pooling.AVERAGE and not any(map(any, self.pads))
        super().pool(Pooling.SUM if is_sum else parameter)

    def _operands(self) -> tuple[np.ndarray, ...]:
        """IFM2_BROADCAST has a bit for each axis. Bit 6 swaps the operands, and bit 7 makes IFM2 a scalar."""
        word, a = self.ifm2["BROADCAST"], self.load(self.ifm, self.shape)
        if bits(word, 7):
            b = np.array(self.ifm2.number(self.ifm2["SCALAR"]) - self.ifm2.zero_point)
        else:
            b = self.load(self.ifm2, tuple(1 if bits(word, axis) else n for axis, n in enumerate(self.shape)))
        return tuple(np.broadcast_arrays(b, a) if bits(word, 6) else np.broadcast_arrays(a, b))

    def _aligned(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Brings the operands of a sum or a difference to one scale."""
        if not (scaled_operand := bits(self.ifm["PRECISION"], 8, 2)):
            return a * bits(self.ifm["SCALE"], 0, 16), b * bits(self.ifm2["SCALE"], 0, 16)
        # Assumed: as in TensorFlow Lite, one operand is scaled and the other is only shifted.
        shift = 20 if self.ifm.dtype.itemsize == 1 else 15
        if scaled_operand == 1:
            return self._scaled(a, self.ifm, shift), b << (shift - 1)
        return a << (shift - 1), self._scaled(b, self.ifm, shift)

    def elementwise(self, parameter: int) -> None:
        mode = Elementwise(parameter)
        if mode > Elementwise.SHL:
            raise FaultyStreamError(f"the stream computes {mode.name}, which only the U85 can")
        if mode in UNARY:
            values = UNARY[mode](self.load(self.ifm, self.shape))
        elif mode == Elementwise.SHR:
            a, b = self._operands()
            values = rescale(a, 1, b & 63, _rounding(self.ofm))
        elif mode in (Elementwise.ADD, Elementwise.SUB):
            values = BINARY[mode](*self._aligned(*self._operands()))
        else:
            values = BINARY[mode](*self._operands())
        is_scaled = mode in (Elementwise.MUL, Elementwise.ADD, Elementwise.SUB, Elementwise.ABS)
        self._store(self._scaled(values, self.ofm) if is_scaled else values)

    def transfer(self) -> None:
        """Reads consecutive bytes. The U65 can write them in rows and planes, with a gap after each."""
        registers = self.registers
        word, length = registers["DMA_DST_REGION"], registers["DMA_LEN"]
        axes = bits(word, 9, 2)
        shape = (registers["DMA_SIZE1"] if axes > 1 else 1, registers["DMA_SIZE0"] if axes else 1, length)
        strides = (shape[1] * length + registers["DMA_SRC_STRIDE1"], length + registers["DMA_SRC_STRIDE0"], 1)
        source = self.memory.view(bits(registers["DMA_SRC_REGION"], 0, 3), registers["DMA_SRC"], shape)
        region = INTERNAL if bits(word, 8) else bits(word, 0, 3)
        self.memory.view(region, registers["DMA_DST"], shape, strides, write=True)[...] = source
