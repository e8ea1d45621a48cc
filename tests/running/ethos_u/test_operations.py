"""Every operation of every NPU, against the TOSA reference model."""

from itertools import permutations

import numpy as np
import pytest
import tosa_serializer as ts

from tests.running.ethos_u.graphs import PROPAGATE, Graph, flags

U55S = ["u55-32", "u55-64", "u55-128", "u55-256", "u65-256", "u65-512"]
U85S = ["u85-128", "u85-256", "u85-512", "u85-1024", "u85-2048"]
FAMILIES = ["u55-128", "u65-512", "u85-256"]
SAME = (1, 1, 1, 1)

widths = pytest.mark.parametrize("bits", [8, 16])
families = pytest.mark.parametrize("npu", FAMILIES)


@pytest.fixture
def graph():
    return Graph()


@widths
@pytest.mark.parametrize("npu", U55S + U85S)
def test_convolutions(graph, npu, bits):
    shallow, deep = graph.input([1, 13, 13, 3], bits), graph.input([1, 5, 5, 70], bits)
    graph.conv(shallow, 20, (3, 5), (2, 2), SAME)
    graph.conv(shallow, 1, (10, 10), (3, 3))
    graph.conv(shallow, 5, (5, 2), dilation=(2, 2))
    graph.conv(deep, 70, (1, 1))
    graph.conv(deep, 9, (2, 3), pad=(1, 0, 0, 2))
    graph.conv(deep, None, pad=SAME)
    graph.conv(shallow, None, (9, 5), (2, 2))
    graph.conv(graph.input([1, 1, 1, 130], bits), 40, (1, 1))
    if bits == 8 or npu in U85S:  # Vela refuses the others.
        graph.transposed_conv(shallow, 4)
    graph.check(flags(npu))


def two_of_four(weights):
    return np.where(np.arange(weights.shape[3]) % 4 < 2, weights, 0)


@widths
@pytest.mark.parametrize("npu", ["u85-128", "u85-512", "u85-2048"])
def test_sparse_and_fast_weights(graph, npu, bits):
    graph.conv(graph.input([1, 8, 8, 144], bits), 32, (1, 1), edit=two_of_four)
    graph.conv(graph.input([1, 12, 12, 16], bits), 32, edit=two_of_four)
    vector = graph.input([1, 1, 1, 256], bits)
    for step in (1, 20, 64):  # So many values need a byte, four bits and two bits each.
        graph.conv(vector, 64, (1, 1), edit=lambda weights, step=step: weights // step)
    graph.check(flags(npu, "Sram_Only"))


@pytest.mark.parametrize("strategy", ["Size", "Performance"])
@pytest.mark.parametrize(
    ("npu", "memory_mode"),
    [
        (npu, mode)
        for npu in FAMILIES
        for mode in ("Sram_Only", "Shared_Sram", "Dedicated_Sram", "Dedicated_Sram_256KB")
        if not (npu.startswith("u55") and mode.startswith("Dedicated"))
    ],
)
def test_memory_modes(graph, npu, memory_mode, strategy):
    """Optimizing for size runs the layers in stripes, through rolling buffers."""
    wide = graph.conv(graph.input([1, 33, 17, 3]), 40, pad=SAME)
    graph.conv(graph.table(graph.conv(wide, None, stride=(2, 2), pad=SAME)), 48, (1, 1))
    graph.check(flags(npu, memory_mode, f"--optimise={strategy}"))


@widths
@families
def test_pools(graph, npu, bits):
    x = graph.input([1, 11, 11, 5], bits)
    for average in (False, True):
        graph.pool(x, (3, 3), (2, 2), SAME, average)
        graph.pool(x, (2, 5), (1, 3), average=average)
        graph.pool(x, (11, 11), average=average)
    graph.check(flags(npu))


@widths
@families
def test_reductions(graph, npu, bits):
    x = graph.input([6, 7, 9], bits)
    for axis in range(3):
        graph.reduce("REDUCE_MAX", x, axis, PROPAGATE)
        graph.reduce("REDUCE_MIN", x, axis, PROPAGATE)
        graph.reduce("REDUCE_SUM", graph.rescale(x, 32, 1.0), axis)
    graph.check(flags(npu))


@pytest.mark.parametrize("npu", FAMILIES)
def test_argmax_takes_the_first_of_equal_values(graph, npu):
    x = graph.input([6, 7, 9], 8, 0, 4)
    for axis in range(3) if npu in U85S else [2]:
        graph.op("ARGMAX", [x], axis, PROPAGATE, shape=x.shape[:axis] + x.shape[axis + 1 :], bits=32)
    graph.check(flags(npu))


@widths
@families
@pytest.mark.parametrize("double", [False, True])
def test_quantized_arithmetic(graph, npu, bits, double):
    x, y, row = (graph.input(shape, bits) for shape in ([4, 5, 18], [4, 5, 18], [1, 5, 1]))
    scalar, zero_point = graph.constant([[[77]]], bits), 5 if bits == 8 else 0
    half, no_shift = 2.0**19 if bits == 8 else 2.0**14, graph.constant(0, 8)

    def wide(value, scale):
        return graph.rescale(value, 32, scale, (zero_point, 0), double)

    for name in ("ADD", "SUB"):
        for a, b in ((x, y), (row, x), (x, scalar)):
            for scales in ((half, 0.3 * half), (0.7 * half, half), (3.0, 3.0)):
                result = graph.op(name, [wide(a, scales[0]), wide(b, scales[1])], shape=x.shape)
                graph.rescale(result, bits, 0.6 / max(scales), (0, zero_point), double)
    product = graph.op("MUL", [wide(x, 1.0), wide(row, 1.0), no_shift])
    graph.rescale(product, bits, 1.3 / 2**bits, double=double)
    graph.rescale(graph.op("ABS", [wide(x, 1.0)]), bits, 0.8, double=double)
    graph.rescale(x, 24 - bits, np.linspace(0.01, 0.9, 18), double=double)
    graph.op("NEGATE", [x, graph.constant(zero_point, bits), graph.constant(0, bits)])
    graph.op("CLAMP", [x], *(list(np.array([end], f"i{bits // 8}").tobytes()) for end in (-9, 90)), PROPAGATE)
    graph.table(x)
    graph.table(y)
    for width in (16, 32):
        graph.rescale(graph.table(x), width, 1.0 if bits == 8 else 2.0**-7)
    graph.check(flags(npu))


@families
def test_int32_arithmetic(graph, npu):
    x, y, shift = graph.input([3, 20], 32), graph.input([3, 20], 32), graph.input([3, 20], 32, 0, 12)
    for name in ("MINIMUM", "MAXIMUM"):
        graph.op(name, [x, y], PROPAGATE)
    for is_rounded in (False, True) if npu in U85S else [True]:
        graph.op("ARITHMETIC_RIGHT_SHIFT", [x, shift], is_rounded)
    graph.op("LOGICAL_LEFT_SHIFT", [x, shift])
    graph.op("CLZ", [x])
    graph.rescale(graph.input([3, 20], 32, -(2**31), 2**31 - 1), 32, 0.999 / 2**9)
    graph.op("MUL", [x, y, graph.constant(3, 8)])
    graph.op("CAST", [x if npu in U85S else shift], bits=8)  # The others saturate.
    graph.op("CAST", [graph.input([3, 20])], bits=32)
    graph.check(flags(npu))


def test_logic_on_the_u85(graph):
    x, y = graph.input([3, 20], 32), graph.input([3, 20], 32, 1, 9)
    for name in ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "INTDIV"):
        graph.op(name, [x, y])
    graph.op("BITWISE_NOT", [x])
    small = graph.input([3, 20], 32, 0, 9)
    for name in ("EQUAL", "GREATER", "GREATER_EQUAL"):
        graph.op(name, [small, y], bits=1)
    graph.op("SELECT", [graph.op("CAST", [small], bits=1), x, y], bits=32)
    graph.op("LOGICAL_NOT", [graph.input([3, 20], 1, 0, 2)])
    graph.check(flags("u85-256"))


@widths
@families
def test_moves(graph, npu, bits):
    x = graph.input([1, 4, 5, 18], bits)
    for order in list(permutations((1, 2, 3)))[1:]:
        graph.transpose(x, [0, *order])
    for axis in (1, 2, 3) if npu in U85S else (1, 2):
        graph.op("REVERSE", [x], axis)
    graph.op("CONCAT", [x, graph.slice(x, [0, 0, 0, 3], [1, 4, 5, 7])], 3, shape=[1, 4, 5, 25])
    graph.op("PAD", [x, graph.sizes([0, 0, 1, 2, 0, 1, 3, 0]), graph.constant(7, bits)], shape=[1, 7, 6, 21])
    graph.op("TILE", [x, graph.sizes([1, 2, 3, 2])], shape=[1, 8, 15, 36])
    graph.check(flags(npu))


@families
def test_matrix_product(graph, npu):
    operands = [graph.input([2, 5, 19]), graph.input([2, 19, 7]), graph.constant(3, 8), graph.constant(-8, 8)]
    graph.rescale(graph.op("MATMUL", operands, shape=[2, 5, 7], bits=32), 8, 0.002)
    graph.check(flags(npu))


@widths
def test_gather_and_scatter(graph, bits):
    x = graph.input([2, 9, 5], bits)
    graph.op("GATHER", [x, graph.input([2, 12], 32, 0, 9)], shape=[2, 12, 5])
    graph.op("SCATTER", [x, graph.constant([[4, 0, 7], [8, 1, 2]], 32), graph.input([2, 3, 5], bits)])
    graph.check(flags("u85-256"))


@pytest.mark.parametrize(
    ("npu", "mode", "n", "d", "offset", "border"),
    [
        ("u85-256", "NEAREST", 6, 2, -2, 2),
        ("u85-256", "NEAREST", 3, 2, 0, 0),
        ("u85-256", "BILINEAR", 4, 2, -1, 1),
        ("u85-256", "BILINEAR", 8, 1, 0, 0),
        ("u55-128", "NEAREST", 4, 2, -1, 1),
    ],
)
def test_resize(graph, npu, mode, n, d, offset, border):
    size = (4 * n - offset + border) // d + 1
    operands = [graph.input([1, 5, 5, 3]), *map(graph.sizes, ([n, d, n, d], [offset] * 2, [border] * 2))]
    bits = 8 if mode == "NEAREST" else 32
    result = graph.op("RESIZE", operands, getattr(ts.ResizeMode, mode), shape=[1, size, size, 3], bits=bits)
    if mode == "BILINEAR":
        graph.rescale(result, 8, 1 / n**2)
    graph.check(flags(npu))


@widths
def test_sums_that_the_u85_keeps_between_operations(graph, bits):
    graph.conv(graph.input([1, 2, 90, 2], bits), 3, (1, 80))
    graph.conv(graph.input([1, 9, 9, 2], bits), 3, dilation=(3, 3))
    graph.conv(graph.input([1, 11, 11, 2], bits), 3, (5, 5), (4, 4), SAME)
    graph.pool(graph.input([1, 2, 300, 2], bits), (2, 290))
    graph.check(flags("u85-256"))


@pytest.mark.parametrize("limit", [-1, 2, 5])
def test_a_loop_and_a_branch(graph, limit):
    count, x = graph.input([1], 32, 0, 1), graph.input([3, 4], 32)
    graph.inputs[0][0] = limit
    is_large = graph.op("GREATER", [count, graph.constant(3, 32)], bits=1)
    x = graph.op("COND_IF", [is_large, x], "then", "else", shape=x.shape, bits=32)
    graph.loop([count, x], "more", "body")
    with graph.block("then", x) as (y,):
        graph.op("ABS", [y])
    with graph.block("else", x) as (y,):
        graph.op("BITWISE_NOT", [y])
    with graph.block("more", count, x) as (left, _):
        graph.op("GREATER", [left, graph.constant(0, 32)], bits=1)
    with graph.block("body", count, x) as (left, y):
        graph.op("SUB", [left, graph.constant(1, 32)])
        graph.op("ADD", [y, y])
    graph.check(flags("u85-256"))
