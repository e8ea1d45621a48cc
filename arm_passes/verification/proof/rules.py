"""The size of each TOSA operator's result, and the conditions that the specification puts on its sizes."""

import functools
from collections.abc import Callable, Sequence

from arm_passes.upstream.flatbuffer import Block, Operator
from arm_passes.verification.proof.terms import Algebra, Fact, Size, Unprovable

Shape = list[Size]
Require = Callable[[Fact, str], None]

_AS_THE_FIRST = (
    "ABS BITWISE_NOT CAST CEIL CLAMP CLZ COS ERF EXP FLOOR IDENTITY LOG LOGICAL_NOT NEGATE RECIPROCAL "
    "RESCALE REVERSE RSQRT SIGMOID SIN TABLE TANH"
)
_BROADCASTING = (
    "ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR EQUAL GREATER GREATER_EQUAL INTDIV "
    "LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_OR LOGICAL_RIGHT_SHIFT LOGICAL_XOR MAXIMUM MINIMUM MUL POW "
    "SELECT SUB"
)
_REDUCTIONS = "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM"
_ARITHMETIC = "ADD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE MUL_SHAPE SUB_SHAPE"
_MAX_KERNEL, _MAX_BYTES, _MAX_IMAGE = 8192, 2**31 - 1, 16383
_BYTES = {"INT16": 2, "FP16": 2, "BF16": 2, "INT32": 4, "FP32": 4, "INT48": 6, "INT64": 8}


class Rules:
    """A method for each operator. It takes the shape of each tensor operand, and the value of each shape."""

    def __init__(self, algebra: Algebra, require: Require, is_8k: bool) -> None:
        self._a, self._require, self._is_8k = algebra, require, is_8k

    def _equal(self, left: Sequence[Size], right: Sequence[Size], what: str) -> None:
        self._require(len(left) == len(right), what)
        for pair in zip(left, right, strict=True):
            self._require(self._a.eq(*pair), what)

    def _broadcast(self, *shapes: Shape) -> Shape:
        def joined(left: Size, right: Size) -> Size:
            a = self._a
            self._require(a.any(a.eq(left, right), a.eq(left, 1), a.eq(right, 1)), "its operands broadcast")
            return right if left == 1 else a.broadcast(left, right)

        self._require(len(set(map(len, shapes))) == 1, "its operands have one rank")
        return [functools.reduce(joined, sizes) for sizes in zip(*shapes, strict=True)]

    def _exactly(self, span: Size, step: Size) -> Size:
        self._require(self._a.eq(self._a.mod(span, step), 0), "its windows cover the input exactly")
        return self._a.add(self._a.div(span, step), 1)

    def _windows(
        self, sizes: Shape, extents: Sequence[Size], strides: Sequence[Size], pad: Sequence[Size]
    ) -> Shape:
        a = self._a
        for each in pad:
            self._require(a.le(0, each), "its padding is not negative")
        for each in (*extents, *strides, *pad) if self._is_8k else ():
            self._require(a.le(each, _MAX_KERNEL), "its window is within the 8K level's MAX_KERNEL")
        axes = zip(sizes, extents, strides, pad[::2], pad[1::2], strict=True)
        return [
            self._exactly(a.sub(a.add(size, *ends), extent), stride) for size, extent, stride, *ends in axes
        ]

    def _convolved(self, op: Operator, x: Shape, kernel: Shape, channels: Size, out: Size) -> Shape:
        self._equal(x[-1:], [channels], "its input has the weight's channels")
        gaps = zip(kernel, op.numbers(2), strict=True)
        extents = [self._a.add(self._a.mul(self._a.sub(size, 1), gap), 1) for size, gap in gaps]
        return [x[0], *self._windows(x[1:-1], extents, op.numbers(1), op.numbers(0)), out]

    def conv2d(self, op: Operator, x: Shape, weight: Shape, *_: Shape) -> Shape:
        return self._convolved(op, x, weight[1:-1], weight[-1], weight[0])

    conv3d = conv2d

    def depthwise_conv2d(self, op: Operator, x: Shape, weight: Shape, *_: Shape) -> Shape:
        return self._convolved(op, x, weight[:2], weight[2], self._a.mul(*weight[2:]))

    def transpose_conv2d(self, op: Operator, x: Shape, weight: Shape, *_: Shape) -> Shape:
        self._equal(x[-1:], weight[-1:], "its input has the weight's channels")
        a, pad = self._a, op.numbers(0)
        axes = zip(x[1:3], op.numbers(1), weight[1:3], pad[::2], pad[1::2], strict=True)
        return [
            x[0],
            *(a.add(a.mul(a.sub(size, 1), stride), *rest) for size, stride, *rest in axes),
            weight[0],
        ]

    def max_pool2d(self, op: Operator, x: Shape, *operands: Shape) -> Shape:
        is_adaptive = op.name.endswith("ADAPTIVE")
        kernel, strides, pad = operands[-3:] if is_adaptive else map(op.numbers, range(3))
        for index, each in enumerate(pad):
            self._require(
                self._a.le(self._a.add(each, 1), kernel[index // 2]), "its padding is less than its kernel"
            )
        return [x[0], *self._windows(x[1:3], kernel, strides, pad), x[3]]

    avg_pool2d = max_pool2d_adaptive = avg_pool2d_adaptive = max_pool2d

    def matmul(self, op: Operator, left: Shape, right: Shape, *_: Shape) -> Shape:
        self._equal([left[0], left[2]], right[:2], "its batches and inner sizes are equal")
        return [*left[:2], right[2]]

    def argmax(self, op: Operator, x: Shape) -> Shape:
        return [size for axis, size in enumerate(x) if axis != op.number(0)]

    def concat(self, op: Operator, *parts: Shape) -> Shape:
        axis = op.number(0)
        others = [part[:axis] + part[axis + 1 :] for part in parts]
        for each in others[1:]:
            self._equal(others[0], each, "its operands are equal on the other axes")
        return [*parts[0][:axis], self._a.add(*(part[axis] for part in parts)), *parts[0][axis + 1 :]]

    def pad(self, op: Operator, x: Shape, padding: Shape, *_: Shape) -> Shape:
        for each in padding:
            self._require(self._a.le(0, each), "its padding is not negative")
        return [self._a.add(*each) for each in zip(x, padding[::2], padding[1::2], strict=True)]

    def reshape(self, op: Operator, x: Shape, shape: Shape) -> Shape:
        if -1 in shape:
            rest = self._a.mul(*(each for each in shape if each != -1))
            shape = [self._a.div(self._a.mul(*x), rest) if each == -1 else each for each in shape]
        self._require(self._a.same_count(x, shape), "it keeps the number of elements")
        return shape

    def slice(self, op: Operator, x: Shape, starts: Shape, sizes: Shape) -> Shape:
        for whole, start, size in zip(x, starts, sizes, strict=True):
            self._require(self._a.le(0, start), "it starts inside its input")
            self._require(self._a.le(self._a.add(start, size), whole), "it ends inside its input")
        return sizes

    def tile(self, op: Operator, x: Shape, multiples: Shape) -> Shape:
        return [self._a.mul(*each) for each in zip(x, multiples, strict=True)]

    def transpose(self, op: Operator, x: Shape) -> Shape:
        return [x[axis] for axis in op.numbers(0)]

    def gather(self, op: Operator, values: Shape, indices: Shape) -> Shape:
        self._equal(values[:1], indices[:1], "its batches are equal")
        return [*indices, values[2]]

    def scatter(self, op: Operator, values: Shape, indices: Shape, updates: Shape) -> Shape:
        self._equal(self.gather(op, values, indices), updates, "it has an update for each index")
        self._require(self._a.le(indices[1], values[1]), "it has no more indices than places")
        return values

    def resize(self, op: Operator, x: Shape, scale: Shape, offsets: Shape, borders: Shape) -> Shape:
        a, sizes = self._a, []
        for size, up, down, offset, border in zip(
            x[1:3], scale[::2], scale[1::2], offsets, borders, strict=True
        ):
            sizes.append(self._exactly(a.add(a.sub(a.mul(a.sub(size, 1), up), offset), border), down))
            most, least = a.sub(a.mul(16, up), 1), a.mul(-1, up)
            limits = [(size, _MAX_IMAGE), (sizes[-1], _MAX_IMAGE), (up, 2048), (down, most), (least, offset)]
            for pair in (*limits, (offset, most), (a.mul(16, least), border), (a.add(border, 1), up)):
                self._require(a.le(*pair), "its image, scale, offset and border are within TOSA's limits")
        return [x[0], *sizes, x[3]]

    def dim(self, op: Operator, x: Shape) -> Shape:
        return [x[op.number(0)]]

    def concat_shape(self, op: Operator, *parts: Shape) -> Shape:
        return [size for part in parts for size in part]

    def _arithmetic(self, name: str, left: Size, right: Size) -> Size:
        if name.startswith(("div", "mod")):
            self._require(self._a.le(0, left), "its dividend is not negative")
            self._require(self._a.le(1, right), "its divisor is positive")
        left = self._a.add(left, right, -1) if name == "div_ceil" else left
        return getattr(self._a, name.partition("_")[0])(left, right)

    def _result(self, op: Operator, block: Block, operands: list[Shape]) -> Shape | None:
        if op.name == "CONST_SHAPE":
            return block.constants[op.outputs[0]]
        if op.name in _ARITHMETIC.split():
            name = op.name.removesuffix("_SHAPE").lower()
            return [self._arithmetic(name, *pair) for pair in zip(*operands, strict=True)]
        if op.name in _AS_THE_FIRST.split():
            return operands[0]
        if op.name in _BROADCASTING.split():
            return self._broadcast(*operands[: 3 if op.name == "SELECT" else 2])
        if op.name in _REDUCTIONS.split():
            return [1 if axis == op.number(0) else size for axis, size in enumerate(operands[0])]
        if rule := getattr(self, op.name.lower(), None):
            return rule(op, *operands)
        if not all(isinstance(size, int) for each in operands for size in each):
            raise Unprovable(f"there is no rule for the sizes of {op.name}")
        return None

    def apply(self, op: Operator, block: Block, shapes: dict[str, Shape]) -> None:
        """Adds the results of ``op`` to ``shapes``."""
        result = self._result(op, block, [shapes[name] for name in op.inputs])
        for name in op.outputs:
            shapes[name] = [*block.tensors[name].shape] if result is None else result
            if name in block.tensors and result is not None:
                self.fits(block, name, result)

    def fits(self, block: Block, name: str, shape: Shape) -> None:
        """Requires that a tensor is as the graph declares it."""
        dtype, declared = block.tensors[name]
        self._require(len(shape) == len(declared), "its result has the declared rank")
        for size, due in zip(shape, declared, strict=True):
            self._require(self._a.is_positive(size), "its result is not empty")
            self._require(due < 0 or self._a.eq(size, due), "its result has the declared shape")
        if self._is_8k:
            within = self._a.le(self._a.mul(*shape, _BYTES.get(dtype, 1)), _MAX_BYTES)
            self._require(within, "its result is within the 8K level's MAX_LOG2_SIZE")
