"""The Ethos-U85. It can chain operations, keep sums between them, transpose, resize and gather."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arm_passes.running.ethos_u.arithmetic import (
    BINARY,
    UNARY,
    Elementwise,
    Mode,
    Rounding,
    interpolate,
    rescale,
)
from arm_passes.running.ethos_u.feature_map import FeatureMap
from arm_passes.running.ethos_u.memory import INTERNAL
from arm_passes.running.ethos_u.npu import Npu
from arm_passes.running.ethos_u.weights import Layout, u85_weights
from arm_passes.upstream.formats.ethos_u_commands import bits, signed
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError

_CHAINED = 2  # A value of the top two bits of a PRECISION.
_SCALAR = 8  # A value of a BROADCAST, which otherwise has a bit for each axis.
_POSITIONS_AT_ONCE = (1, 2, 4, 4, 8, 16)  # For each shape of the microblock.


class Transposition(Mode):
    HWC = 0
    WHC = 1
    HCW = 2
    WCH = 3
    CHW = 6
    CWH = 7


class Activation(Mode):
    NONE = 0
    INT8_TABLE = 4
    INT8_TO_INT16_TABLE = 5
    INT8_TO_INT32_TABLE = 7
    INT16_TABLE = 8
    INT16_TO_INT32_TABLE = 9


_INT8_TABLE_ENTRIES: dict[Activation, np.dtype] = {
    Activation.INT8_TABLE: np.dtype("<i1"),
    Activation.INT8_TO_INT16_TABLE: np.dtype("<i2"),
    Activation.INT8_TO_INT32_TABLE: np.dtype("<i4"),
}


class Resize(Mode):
    BILINEAR = 0
    NEAREST = 2


class U85(Npu):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._chained: dict[int, np.ndarray] = {}  # By the number in REGION.
        self._accumulators: np.ndarray | None = None

    def is_chained(self, feature_map: FeatureMap) -> bool:
        return bits(feature_map["PRECISION"], 14, 2) == _CHAINED

    def load(self, feature_map: FeatureMap, shape: tuple[int, ...]) -> np.ndarray:
        if not self.is_chained(feature_map):
            return super().load(feature_map, shape)
        return _handed_on(self._chained.get(feature_map["REGION"]), shape) - feature_map.zero_point

    def _store(self, values: np.ndarray) -> None:
        word = self.ofm["PRECISION"]
        values = self._activated(values + self.ofm.zero_point).astype(self.ofm.dtype)
        self.condition = bool(values[-1, -1, -1])
        if self.is_chained(self.ofm):
            self._chained[self.ofm["REGION"]] = values.astype(np.int64)
        else:
            if reversed_axis := bits(word, 9, 2):
                values = np.flip(values, reversed_axis - 1)
            order = Transposition(bits(word, 11, 3)).name
            self.ofm.write(values.transpose(["HWC".index(axis) for axis in order]))

    def _activated(self, values: np.ndarray) -> np.ndarray:
        word = self.registers["ACTIVATION"]
        function = Activation(bits(word, 0, 5))
        if not bits(word, 12):  # Unclipped values wrap around, which is how vela casts.
            values = self.clipped(values)
        if function == Activation.NONE:
            return values
        if (entry := _INT8_TABLE_ENTRIES.get(function)) is not None:
            table = self.memory.view(INTERNAL, 256 * entry.itemsize * bits(word, 5, 3), (256,), dtype=entry)
            return table[signed(values, 8) + 128]
        values = interpolate(self.memory.view(INTERNAL, 0, (512, 2), dtype="<i2"), signed(values, 16))
        return (values + 64) >> 7 if function == Activation.INT16_TABLE else values

    def _rounding(self, register: str = "OFM_SCALE") -> Rounding:
        return Rounding(bits(self.registers[register], 45, 3))

    def _scaled(self, values: np.ndarray, register: str = "OFM_SCALE") -> np.ndarray:
        word = self.registers[register]
        multiplier, shift, double_at = bits(word, 0, 31), bits(word, 32, 6), bits(word, 38, 5)
        return rescale(values, multiplier, shift, self._rounding(register), double_at)

    def finish(self, sums: np.ndarray, combine: Callable[..., np.ndarray] = np.add) -> None:
        word = self.registers["ACC_FORMAT"]
        is_48_bit, start, is_partial = bits(word, 0), bits(word, 4, 2), bits(word, 6)
        if start == 1:
            sums = combine(sums, _handed_on(self._accumulators, self.shape))
        elif start == 2:
            sums = combine(sums, self.load(self.ifm2, self.shape))
        self._accumulators = sums = signed(sums, 48 if is_48_bit else 32)
        if is_partial:
            return
        if bits(self.ofm["PRECISION"], 8):  # One scale for all channels, and no bias.
            self._store(self._scaled(sums))
        else:
            sizes = (6, 2) if is_48_bit else (4, 4)
            bias, multiplier, shift = self.channel_scales(
                self.registers["SCALE0_BASE"], self.shape[2], *sizes
            )
            self._store(rescale(sums + bias, multiplier, shift, self._rounding()))

    def weights(self, layout: Layout) -> np.ndarray:
        word = self.registers["WEIGHT_FORMAT"]
        is_fast, is_sparse = bits(word, 0), bits(word, 4)
        at_once = self.hardware.macs // (8 * _POSITIONS_AT_ONCE[bits(self.registers["ACC_FORMAT"], 8, 3)])
        streams = 1 if is_fast else self.hardware.decoders
        return self.decode(u85_weights, layout, streams, at_once, is_sparse, is_fast)

    def _operand(self, feature_map: FeatureMap) -> np.ndarray:
        if (broadcast := feature_map["BROADCAST"]) == _SCALAR:
            return np.full(self.shape, signed(self.registers["OP_SCALAR"], 32) - feature_map.zero_point)
        shape = tuple(1 if bits(broadcast, axis) else size for axis, size in enumerate(self.shape))
        return np.broadcast_to(self.load(feature_map, shape), self.shape)

    def elementwise(self, parameter: int) -> None:
        mode, a = Elementwise(parameter), self._operand(self.ifm)
        if mode in UNARY:
            self._store(self._scaled(UNARY[mode](self._scaled(a, "IFM_SCALE"))))
            return
        b = self._operand(self.ifm2)
        if mode == Elementwise.SHR:
            self._store(rescale(a, 1, b & 63, self._rounding()))
            return
        if mode not in (Elementwise.MUL, Elementwise.DIV):
            a, b = self._scaled(a, "IFM_SCALE"), self._scaled(b, "IFM2_SCALE")
        self._store(self._scaled(BINARY[mode](a, b)))

    def resize(self, parameter: int) -> None:
        """Output i lies at (i * step + offset) / n. Assumed: TOSA's formula, with 16 bits of fraction."""
        mode, registers = Resize(parameter), self.registers
        size = registers["KERNEL_HEIGHT_M1"] + 1, registers["KERNEL_WIDTH_M1"] + 1  # Here, of the input.
        values = self.load(self.ifm, (*size, self.shape[2]))
        for axis, name in enumerate(("RESIZE_Y", "RESIZE_X")):
            n, word = registers[f"{name}_SCALE_N_M1"] + 1, registers[f"{name}_STEP"]
            step, offset = bits(word, 32, 4) * n + bits(word, 0, 11), signed(registers[f"{name}_OFFSET"], 12)
            index, rest = np.divmod(np.arange(self.shape[axis]) * step + offset, n)
            low, high = values.take(index, axis, mode="clip"), values.take(index + 1, axis, mode="clip")
            rest = rest[:, None, None] if axis == 0 else rest[:, None]
            if mode == Resize.NEAREST:
                values = np.where(2 * rest >= n, high, low)
            else:
                values = low * (n - rest) + high * rest
        self._store(self._scaled(values << 16))

    def transfer(self) -> None:
        """Copies SIZE1 x SIZE0 runs of LEN bytes."""
        registers = self.registers
        axes = bits(registers["DMA_SRC_REGION"], 9, 2)
        size = (registers["DMA_SIZE1"] if axes > 1 else 1, registers["DMA_SIZE0"] if axes else 1)
        if not min(size):
            raise FaultyStreamError("a DMA transfer has size 0")
        (source, taken), (target, put) = self._side("DMA_SRC", size), self._side("DMA_DST", size)
        target[put] = source[taken]

    def _side(self, side: str, size: tuple[int, int]) -> tuple[np.ndarray, Any]:
        """The memory at one end of a transfer, and an index into it. A gather or scatter picks its runs."""
        registers = self.registers
        word, rows, index = registers[f"{side}_REGION"], size[1], Ellipsis
        if bits(word, 11):
            strides = (4 * size[1] + registers["DMA_IDX_SKIP1"], 4)
            picks = self.memory.view(registers["DMA_IDX_REGION"], registers["DMA_IDX"], size, strides, "<u4")
            if picks.max() > (most := registers["DMA_IDX_MAX"]):
                raise FaultyStreamError(
                    f"a DMA transfer has the index {picks.max()}, above its limit of {most}"
                )
            rows, index = int(picks.max()) + 1, (np.arange(size[0])[:, None], picks)  # type: ignore[assignment]
        region, shape = INTERNAL if bits(word, 8) else bits(word, 0, 3), (size[0], rows, registers["DMA_LEN"])
        steps = (registers[f"{side}_STRIDE1"], registers[f"{side}_STRIDE0"], 1)
        return self.memory.view(region, registers[side], shape, steps, write=side == "DMA_DST"), index


def _handed_on(values: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    if values is None or values.shape != shape:
        raise FaultyStreamError(
            f"an operation takes over a result of shape {list(shape)}, which none has left"
        )
    return values
