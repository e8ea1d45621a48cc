"""Writes small TOSA graphs directly, which takes a thousandth of the time of lowering a model."""

from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tosa_reference_model
import tosa_serializer as ts

from arm_passes.running.ethos_u.stream import run_stream
from arm_passes.running.ethos_u.vela import compile_tosa

DTYPES = {1: np.bool_, 8: np.int8, 16: np.int16, 32: np.int32, 48: np.int64}
PROPAGATE = ts.NanPropagationMode.PROPAGATE
SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u65": "Ethos_U65_High_End", "u85": "Ethos_U85_SYS_DRAM_Mid"}


def flags(npu, memory_mode="Shared_Sram", *more):
    """Vela's flags for an ``npu`` such as u85-256."""
    system = f"--system-config={SYSTEMS[npu[:3]]}", f"--memory-mode={memory_mode}"
    return [
        f"--accelerator-config=ethos-{npu}",
        "--config=Arm/vela.ini",
        "--output-format=raw",
        *system,
        *more,
    ]


def reference(tosa, inputs):
    outputs, status = tosa_reference_model.run(tosa, list(inputs), tosa_level="NONE")
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID
    return outputs


def assert_equal(actual, expected):
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(got.reshape(wanted.shape), wanted, f"output {index}")


class Value(NamedTuple):
    name: str
    shape: list
    bits: int


def _dtype(bits):
    return ts.DType.BOOL if bits == 1 else getattr(ts.DType, f"INT{bits}")


class Graph:
    """Inputs and constants are random. Every result that no operator reads is an output."""

    def __init__(self):
        self.serializer = ts.TosaSerializer(
            "", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False
        )
        self.random, self.inputs, self.unread, self.count = np.random.default_rng(0), [], {}, 0

    def _name(self, prefix):
        self.count += 1
        return f"{prefix}_{self.count}"

    def numbers(self, shape, bits, low=None, high=None):
        half = 2 ** (min(bits, 15) - 1) if bits > 16 else 2 ** (bits - 1)
        return self.random.integers(-half if low is None else low, high or half, shape).astype(DTYPES[bits])

    def input(self, shape, bits=8, low=None, high=None):
        name = self._name("input")
        self.serializer.addInputTensor(ts.TosaSerializerTensor(name, list(shape), _dtype(bits)))
        self.inputs.append(self.numbers(shape, bits, low, high))
        return Value(name, list(shape), bits)

    def constant(self, values, bits):
        values, name = np.array(values, DTYPES[bits], ndmin=1), self._name("constant")
        self.serializer.addConst(list(values.shape), _dtype(bits), values, name)
        return Value(name, list(values.shape), bits)

    def sizes(self, values):
        name = self._name("sizes")
        self.serializer.addConst([len(values)], ts.DType.SHAPE, list(values), name)
        return Value(name, [len(values)], 0)

    def _result(self, prefix, shape, bits):
        name = self._name(prefix)
        self.unread[name] = self.serializer.currRegion.currBasicBlock.addTensor(
            name, list(shape), _dtype(bits)
        )
        return Value(name, list(shape), bits)

    def _add(self, name, operands, results, *attributes):
        op, attribute = getattr(ts.Op, name), ts.TosaSerializerAttribute()
        attribute.setAttribute(op, *attributes)
        self.serializer.addOperator(op, [x.name for x in operands], [x.name for x in results], attribute)
        for each in operands:
            self.unread.pop(each.name, None)

    def op(self, name, operands, *attributes, shape=None, bits=None):
        """The result has the shape and width of the first operand, unless they are given."""
        result = self._result(name.lower(), shape or operands[0].shape, bits or operands[0].bits)
        self._add(name, operands, [result], *attributes)
        return result

    def rescale(self, x, bits, scale, zero_points=(0, 0), double=False):
        """``scale`` is a number, or one for each channel."""
        width, (fraction, exponent) = 16 if x.bits == 48 else 32, np.frexp(scale)
        operands = [
            x,
            self.constant(fraction * 2 ** (width - 1), width),
            self.constant(width - 1 - exponent, 8),
        ]
        operands += [self.constant(zero_points[0], x.bits), self.constant(zero_points[1], bits)]
        rounding = ts.RoundingMode.DOUBLE_ROUND if double else ts.RoundingMode.SINGLE_ROUND
        return self.op(
            "RESCALE", operands, width == 32, rounding, np.ndim(scale) > 0, False, False, bits=bits
        )

    def _weighted(self, name, x, weights, shape, *attributes):
        wide, zero_point = (32, -3) if x.bits == 8 else (48, 0)
        bias = self.constant(self.numbers(shape[-1], wide), wide)
        operands = [
            x,
            self.constant(weights, 8),
            bias,
            self.constant(zero_point, x.bits),
            self.constant(0, 8),
        ]
        sums = self.op(name, operands, *attributes, False, _dtype(wide), shape=shape, bits=wide)
        spread = 3 * np.sqrt((weights.astype(float) ** 2).sum() / shape[-1])
        return self.rescale(sums, x.bits, self.random.uniform(1, 2, shape[-1]) / spread, (0, -zero_point))

    def conv(self, x, channels, kernel=(3, 3), stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), edit=None):
        """With ``channels`` None it is depthwise. ``edit`` changes the random weights."""
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
        shape = [*_windowed(x, spans, stride, pad), channels or x.shape[3]]
        weights = self.numbers(
            [channels, *kernel, x.shape[3]] if channels else [*kernel, x.shape[3], 1], 8, -127
        )
        name = "CONV2D" if channels else "DEPTHWISE_CONV2D"
        return self._weighted(name, x, edit(weights) if edit else weights, shape, pad, stride, dilation)

    def transposed_conv(self, x, channels):
        shape = [1, 2 * x.shape[1] + 1, 2 * x.shape[2] + 1, channels]
        weights = self.numbers([channels, 3, 3, x.shape[3]], 8, -127)
        return self._weighted("TRANSPOSE_CONV2D", x, weights, shape, [0] * 4, [2, 2])

    def pool(self, x, kernel, stride=(1, 1), pad=(0, 0, 0, 0), average=False):
        shape, zero = [*_windowed(x, kernel, stride, pad), x.shape[3]], self.constant(0, x.bits)
        if average:
            return self.op("AVG_POOL2D", [x, zero, zero], kernel, stride, pad, ts.DType.INT32, shape=shape)
        return self.op("MAX_POOL2D", [x], kernel, stride, pad, PROPAGATE, shape=shape)

    def slice(self, x, start, shape):
        return self.op("SLICE", [x, self.sizes(start), self.sizes(shape)], shape=shape)

    def transpose(self, x, order):
        return self.op("TRANSPOSE", [x], order, shape=[x.shape[axis] for axis in order])

    def reduce(self, name, x, axis, *attributes):
        return self.op(name, [x], axis, *attributes, shape=[*x.shape[:axis], 1, *x.shape[axis + 1 :]])

    def table(self, x):
        entries = self.numbers(256, 8) if x.bits == 8 else self.numbers(513, 16, -16000, 16000)
        return self.op("TABLE", [x, self.constant(entries, x.bits)], bits=8 if x.bits == 8 else 32)

    def loop(self, values, condition, body):
        results = [self._result("loop", each.shape, each.bits) for each in values]
        self._add("WHILE_LOOP", values, results, condition, body)

    @contextmanager
    def block(self, name, *operands):
        """Ends the block before it, and yields the inputs of a branch or of a part of a loop."""
        self._end_block()
        self.serializer.startRegion(name)
        self.serializer.currRegion.addBasicBlock(name)
        yield [self.input(each.shape, each.bits) for each in operands]
        del self.inputs[-len(operands) :]

    def _end_block(self):
        while self.unread:
            self.serializer.addOutputTensor(self.unread.pop(next(iter(self.unread))))

    def tosa(self):
        self._end_block()
        return self.serializer.serialize()

    def check(self, vela_flags):
        """Vela's stream, run by the interpreter, must give the reference model's result, bit for bit."""
        expected = reference(self.tosa(), self.inputs)
        assert_equal(run_stream(compile_tosa(self.tosa(), vela_flags), self.inputs), expected)


def _windowed(x, spans, stride, pad):
    padded = x.shape[1] + pad[0] + pad[1], x.shape[2] + pad[2] + pad[3]
    return [x.shape[0], *((padded[axis] - spans[axis]) // stride[axis] + 1 for axis in (0, 1))]
