"""A right stream is damaged in one place. It must be called faulty or unsupported, as the case may be."""

import numpy as np
import pytest

from arm_passes.running.ethos_u import FaultyStreamError, UnsupportedStreamError
from arm_passes.running.ethos_u.stream import run_stream
from arm_passes.running.ethos_u.vela import compile_tosa
from arm_passes.upstream.formats import ethos_u_commands as commands
from arm_passes.upstream.formats.ethos_u_commands import read_payload
from tests.running.ethos_u.graphs import Graph, flags, reference

# Command codes. Bit 14 marks one of two words.
STOP, CONV, POOL, ELEMENTWISE, RESIZE, DMA_WAIT = 0, 2, 5, 6, 7, 17
PAD_TOP, IFM_DEPTH, IFM_PRECISION, OFM_REGION, ACC_FORMAT, ACTIVATION = 256, 260, 261, 287, 292, 293
DMA_SIZE0, IFM_BASE0, OFM_BASE0, DMA_IDX_MAX, BRANCH = 306, 0x4000, 0x4010, 0x4038, 0x4100
OFM_STRIDE_X = 0x4014


def edited(stream, code, word=None, parameter=None, second=None):
    """Changes each command with this code: the whole of it, its parameter, or its second word."""
    words = np.frombuffer(stream.payload, "<u4").copy()
    at, found = len(words) - len(read_payload(stream.payload)[1]), False
    while at < len(words):
        length = 2 if words[at] & 0x4000 else 1
        if words[at] & 0xFFFF == code:
            found = True
            if second is not None:
                words[at + 1] = second
            else:
                words[at] = parameter << 16 | code if word is None else word
        at += length
    assert found
    return stream._replace(payload=words.tobytes())


def compiled(npu, memory_mode="Shared_Sram"):
    graph = Graph()
    x = graph.conv(graph.input([1, 6, 6, 40]), 8)
    graph.table(graph.pool(x, (2, 2)))
    return graph, compile_tosa(graph.tosa(), flags(npu, memory_mode))


@pytest.mark.parametrize("npu", ["u55-128", "u85-256"])
@pytest.mark.parametrize(
    ("code", "change", "error", "message"),
    [
        (OFM_BASE0, {"second": 1 << 20}, FaultyStreamError, "writes outside the .* of the scratch arena"),
        (IFM_BASE0, {"second": 1 << 20}, FaultyStreamError, "reads outside the .* of the scratch arena"),
        (OFM_REGION, {"parameter": 0}, FaultyStreamError, "writes the constants"),
        (OFM_REGION, {"parameter": 6}, FaultyStreamError, "writes region 6"),
        (DMA_WAIT, {"parameter": 4}, FaultyStreamError, "does not wait"),
        (IFM_DEPTH, {"parameter": 7}, FaultyStreamError, "weights that are encoded do not fit"),
        (PAD_TOP, {"parameter": 50}, FaultyStreamError, "all padding"),
        (STOP, {"word": DMA_WAIT}, FaultyStreamError, "without a STOP"),
        (CONV, {"word": 99}, UnsupportedStreamError, "command 0x00000063"),
        (CONV, {"parameter": 1}, UnsupportedStreamError, "not constant"),
        (POOL, {"parameter": 9}, UnsupportedStreamError, "Pooling mode 9"),
        (ACTIVATION, {"parameter": 3}, UnsupportedStreamError, "ctivation.* 3"),
    ],
)
def test_a_damaged_command(npu, code, change, error, message):
    graph, stream = compiled(npu)
    with pytest.raises(error, match=message):
        run_stream(edited(stream, code, **change), graph.inputs)


@pytest.mark.parametrize(
    ("npu", "code", "change", "message"),
    [
        ("u55-128", CONV, {"word": RESIZE}, "only the U85"),
        ("u55-128", CONV, {"word": 33 << 16 | ELEMENTWISE}, "only the U85"),
        ("u85-256", ACC_FORMAT, {"parameter": 3 << 8 | 1 << 4}, "which none has left"),
    ],
)
def test_what_an_npu_cannot_do(npu, code, change, message):
    graph, stream = compiled(npu)
    with pytest.raises(FaultyStreamError, match=message):
        run_stream(edited(stream, code, **change), graph.inputs)


@pytest.mark.parametrize(
    ("code", "change", "message"),
    [(DMA_SIZE0, {"parameter": 0}, "size 0"), (DMA_IDX_MAX, {"second": 2}, "above its limit")],
)
def test_a_damaged_gather(code, change, message):
    graph = Graph()
    graph.op("GATHER", [graph.input([1, 9, 5]), graph.input([1, 12], 32, 0, 9)], shape=[1, 12, 5])
    with pytest.raises(FaultyStreamError, match=message):
        run_stream(edited(compile_tosa(graph.tosa(), flags("u85-256")), code, **change), graph.inputs)


def test_a_loop_that_never_ends(monkeypatch):
    monkeypatch.setattr(commands, "MOST_BRANCHES", 3)
    graph, stream = compiled("u85-256")
    words = np.frombuffer(stream.payload, "<u4").copy()
    first = len(words) - len(read_payload(stream.payload)[1])
    words[first : first + 2] = BRANCH, 0
    with pytest.raises(UnsupportedStreamError, match="more than 3 branches"):
        run_stream(stream._replace(payload=words.tobytes()), graph.inputs)


def test_bricks_with_a_gap():
    graph, stream = compiled("u55-128")
    with pytest.raises(UnsupportedStreamError, match="gap between the columns"):
        run_stream(edited(stream, OFM_STRIDE_X, second=1), graph.inputs)


def test_each_memory_has_an_end():
    graph, stream = compiled("u65-256", "Dedicated_Sram_384KB")
    (expected,) = reference(graph.tosa(), graph.inputs)
    assert (run_stream(stream._replace(fast_bytes=None), graph.inputs)[0] == expected).all()
    for smaller, message in [
        ({"fast_bytes": stream.fast_bytes // 2}, "fast scratch arena"),
        ({"scratch_bytes": stream.scratch_bytes // 2}, "outside the scratch arena"),
        ({"constants": stream.constants[:64]}, "the constants"),
    ]:
        with pytest.raises(FaultyStreamError, match=message):
            run_stream(stream._replace(**smaller), graph.inputs)


def test_a_damaged_header():
    graph, stream = compiled("u85-256")
    payload = stream.payload
    for damaged, error, message in [
        (b"COP2" + payload[4:], UnsupportedStreamError, "not COP1"),
        (payload[:4] + b"\x09" + payload[5:], UnsupportedStreamError, "driver action 9"),
        (payload[:11] + b"\x70" + payload[12:], UnsupportedStreamError, "product number 7"),
        (payload[:16], FaultyStreamError, "no commands"),
    ]:
        with pytest.raises(error, match=message):
            run_stream(stream._replace(payload=damaged), graph.inputs)
