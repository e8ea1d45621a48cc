"""What all Ethos-U NPUs share: the loop over operations, convolutions and pools.

Feature maps are int64 arrays (height, width, depth), with their zero points taken off.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from arm_passes.running.ethos_u.arithmetic import Pooling
from arm_passes.running.ethos_u.feature_map import FeatureMap
from arm_passes.running.ethos_u.memory import Memory
from arm_passes.running.ethos_u.weights import Kernel, Layout
from arm_passes.upstream.formats.ethos_u_commands import Hardware, Registers, operations, signed
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

LOWEST, HIGHEST = -(2**31), 2**31 - 1
_INSERT_ZEROS = 2  # A value of IFM_UPSCALE. With 1, each element is repeated.


class Npu(ABC):
    """``decoded`` keeps weights by their encoding, for operations and runs that read the same ones."""

    def __init__(self, hardware: Hardware, regions: dict[int, np.ndarray], decoded: dict[Any, np.ndarray]):
        self.hardware, self._decoded = hardware, decoded
        self.memory = Memory(regions, hardware)
        self.registers: Registers = defaultdict(int)
        self.condition = False  # Assumed: a branch tests the last element that a kernel has computed.
        self.ifm, self.ifm2, self.ofm = (
            FeatureMap(name, self.registers, self.memory) for name in ("IFM", "IFM2", "OFM")
        )

    def run(self, words: list[int]) -> None:
        for name, parameter in operations(words, self.registers, lambda: self.condition):
            self.step(name, parameter)

    def step(self, name: str, parameter: int) -> None:
        """Runs one operation, with the registers as they are."""
        kernels = {
            "CONV": self.convolve,
            "DEPTHWISE": self.convolve_depthwise,
            "POOL": self.pool,
            "ELEMENTWISE": self.elementwise,
            "RESIZE": self.resize,
        }
        if name in kernels:
            kernels[name](parameter)
            if not self.is_chained(self.ofm):  # A chain counts as one kernel.
                self.memory.issue("kernel")
        elif name == "DMA_START":
            self.transfer()
            self.memory.issue("DMA")
        else:
            self.memory.wait("DMA" if name == "DMA_WAIT" else "kernel", parameter)

    @abstractmethod
    def transfer(self) -> None:
        """Runs a DMA transfer."""

    @abstractmethod
    def elementwise(self, parameter: int) -> None:
        """Runs an elementwise operation."""

    @abstractmethod
    def finish(self, sums: np.ndarray, combine: Callable[..., np.ndarray] = np.add) -> None:
        """Scales and stores the result of a convolution or pool. ``combine`` joins it to an earlier part."""

    @abstractmethod
    def weights(self, layout: Layout) -> np.ndarray:
        """The current operation's weights, in ``layout.shape``."""

    def resize(self, parameter: int) -> None:
        raise FaultyStreamError("the stream resizes, which only the U85 can")

    def is_chained(self, feature_map: FeatureMap) -> bool:
        """Whether it goes from one operation to the next inside the NPU."""
        return False

    def load(self, feature_map: FeatureMap, shape: tuple[int, ...]) -> np.ndarray:
        return feature_map.read(shape) - feature_map.zero_point

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the output, before it is transposed."""
        return self.ofm["HEIGHT_M1"] + 1, self.ofm["WIDTH_M1"] + 1, self.ofm["DEPTH_M1"] + 1

    @property
    def pads(self) -> list[tuple[int, int]]:
        top, bottom, left, right = (
            self.registers[f"PAD_{side}"] for side in ("TOP", "BOTTOM", "LEFT", "RIGHT")
        )
        return [(top, bottom), (left, right)]

    def clipped(self, values: np.ndarray) -> np.ndarray:
        least, most = (self.ofm.number(self.registers[f"ACTIVATION_{end}"]) for end in ("MIN", "MAX"))
        return values.clip(least, most)

    def channel_scales(self, address: int, count: int, bias_bytes: int, multiplier_bytes: int) -> np.ndarray:
        """The rows bias, multiplier and shift. Each channel has ten bytes of them."""
        table = self.memory.view(self.registers["SCALE_REGION"], address, (count, 10)).astype(np.int64)
        *fields, shift = np.split(table, [bias_bytes, bias_bytes + multiplier_bytes], axis=1)
        bias, multiplier = ((each << 8 * np.arange(each.shape[1])).sum(1) for each in fields)
        return np.stack([signed(bias, 8 * bias_bytes), multiplier, shift[:, 0] & 63])

    def decode(
        self, decoder: Callable[..., np.ndarray], layout: Layout, count: int, *options: Any
    ) -> np.ndarray:
        """Calls ``decoder`` on the first ``count`` weight streams, unless its result is known."""
        registers, streams = self.registers, []
        for index in range(count):
            address, length = (
                registers[f"WEIGHT{index}_BASE"],
                registers[f"WEIGHT{index}_LENGTH"] & 0xFFFFFFFF,
            )
            streams.append(self.memory.view(registers["WEIGHT_REGION"], address, (length,)).tobytes())
        arguments = (layout, tuple(streams), *options)
        if arguments not in self._decoded:
            self._decoded[arguments] = decoder(*arguments)
        return self._decoded[arguments]

    def _layout(self, inputs: int, is_depthwise: bool) -> Layout:
        kernel, block_depth = Kernel.of(self.registers), self.ofm["BLK_DEPTH_M1"] + 1
        is_16_bit = self.ifm.dtype.itemsize == 2
        return Layout(self.hardware, kernel, self.shape[2], inputs, block_depth, is_depthwise, is_16_bit)

    @property
    def _spans(self) -> tuple[int, int]:
        return self.registers["KERNEL_HEIGHT_M1"] + 1, self.registers["KERNEL_WIDTH_M1"] + 1

    def _input_size(self) -> tuple[int, int]:
        """No register holds it. It follows from the output's size."""
        axes = zip(self.shape, Kernel.of(self.registers).stride, self._spans, self.pads, strict=False)
        height, width = ((size - 1) * stride + span - sum(pads) for size, stride, span, pads in axes)
        if min(height, width) < 1:
            raise FaultyStreamError("an operation's input is all padding")
        return height, width

    def _input(self, depth: int) -> np.ndarray:
        (height, width), upscale = self._input_size(), self.ifm["UPSCALE"]
        if not upscale:
            return self.load(self.ifm, (height, width, depth))
        values = self.load(self.ifm, ((height + 1) // 2, (width + 1) // 2, depth)).repeat(2, 0).repeat(2, 1)
        if upscale == _INSERT_ZEROS:
            values[1::2] = values[:, 1::2] = 0
        return values[:height, :width]

    def _windows(self, values: np.ndarray, fill: int = 0) -> np.ndarray:
        """Pads ``values``, and views them as (y, x, channel, tap y, tap x)."""
        _, (stride_y, stride_x), (gap_y, gap_x), _ = Kernel.of(self.registers)
        if any(map(any, self.pads)):
            values = np.pad(values, [*self.pads, (0, 0)], constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(values, self._spans, (0, 1))  # type: ignore[call-overload]
        return windows[::stride_y, ::stride_x, :, ::gap_y, ::gap_x]

    def convolve(self, has_weights_in_ifm2: int) -> None:
        """Multiplies in float64, which is fast, and exact for sums of 48 bits."""
        depth = self.ifm["DEPTH_M1"] + 1
        windows = self._windows(self._input(depth).astype(np.float64))
        if not has_weights_in_ifm2:
            weights = self.weights(self._layout(depth, is_depthwise=False))
        elif self._spans == (1, 1):  # A matrix product. IFM2 has a column for each output channel.
            weights = self.load(self.ifm2, (1, self.shape[2], depth)).swapaxes(0, 1)
        else:
            raise UnsupportedStreamError("a kernel of several taps that is not constant")
        sums = np.zeros((self.shape[0] * self.shape[1], self.shape[2]))
        for tap, (y, x) in enumerate(np.ndindex(windows.shape[3:])):
            sums += windows[..., y, x].reshape(-1, depth) @ weights[:, tap].astype(np.float64).T
        self.finish(sums.astype(np.int64).reshape(self.shape))

    def convolve_depthwise(self, _: int) -> None:
        windows = self._windows(self._input(self.shape[2]))
        weights = self.weights(self._layout(1, is_depthwise=True)).astype(np.int64)
        self.finish(np.einsum("hwcyx,cyx->hwc", windows, weights.reshape(windows.shape[2:])))

    def pool(self, parameter: int) -> None:
        mode, taps = Pooling(parameter), (3, 4)
        if mode == Pooling.NONE:  # It passes on what the accumulators start from.
            self.finish(np.zeros(self.shape, np.int64))
            return
        values = self._input(self.ifm["DEPTH_M1"] + 1 if mode == Pooling.REDUCE_SUM else self.shape[2])
        if mode == Pooling.MAX:
            self.finish(self._windows(values, LOWEST).max(taps), np.maximum)
        elif mode == Pooling.MIN:
            self.finish(self._windows(values, HIGHEST).min(taps), np.minimum)
        elif mode == Pooling.SUM:
            self.finish(self._windows(values).sum(taps))
        elif mode == Pooling.REDUCE_SUM:
            self.finish(self._windows(values).sum((2, *taps))[..., None])
        elif mode == Pooling.AVERAGE:  # Assumed: padding does not count, and halves round away from zero.
            sums, counts = (self._windows(each).sum(taps) for each in (values, np.ones_like(values[..., :1])))
            self.finish(np.sign(sums) * ((2 * abs(sums) + counts) // np.maximum(2 * counts, 1)))
        else:  # Assumed: the first of equal maxima wins. The index is the upper half of the accumulator.
            self.finish(self._windows(values, LOWEST).max(3).argmax(3) << 16)
