"""No transfer races with a kernel in a stream that we ship. The interpreter is the judge."""

import pytest

from arm_passes.running.ethos_u import FaultyStreamError
from arm_passes.running.ethos_u.stream import run_stream
from arm_passes.running.ethos_u.vela import compile_tosa
from arm_passes.upstream.formats.ethos_u_commands import read_payload, split_commands, with_commands
from arm_passes.upstream.formats.ethos_u_waits import with_missing_waits
from patches.vela.faults import FAULTS
from tests import streams
from tests.running.ethos_u.graphs import Graph, assert_equal, flags, reference

RACE = FAULTS["ethos_u_waits"]
WAITS, IDLE = (17, 18), 15 << 16 | 17  # The last waits for fewer than 16 transfers, which is never a delay.


@pytest.mark.parametrize("target", [streams.U85, streams.U55])
def test_the_reproducer(executor, quick_observers, target):
    streams.check(executor, RACE.model(), RACE.shape, target, memory_mode=RACE.memory_mode)


def test_a_build_that_keeps_its_intermediate_files(executor, quick_observers, tmp_path, monkeypatch):
    stock = streams.EthosUCompileSpec
    monkeypatch.setattr(
        streams,
        "EthosUCompileSpec",
        lambda *a, **k: stock(*a, **k).dump_intermediate_artifacts_to(str(tmp_path)),
    )
    streams.check(executor, RACE.model(), RACE.shape, RACE.target, memory_mode=RACE.memory_mode)
    assert list(tmp_path.rglob("out_vela.npz"))


@pytest.mark.parametrize("npu", ["u55-128", "u65-512", "u85-256"])
def test_a_right_stream_stays_as_it_is(npu):
    graph = Graph()
    x = graph.conv(graph.conv(graph.input([1, 12, 12, 40]), 136), 72, (1, 1))
    graph.table(graph.transpose(graph.pool(x, (2, 2)), [0, 2, 1, 3]))
    payload = compile_tosa(graph.tosa(), flags(npu)).payload
    assert with_missing_waits(payload) == payload


def test_waits_around_a_gather_in_a_loop():
    """All of vela's waits within the body are taken out, so the branches have to follow the new ones."""
    graph = Graph()
    count, x = graph.input([1], 32, 0, 1), graph.input([1, 6, 5], 32, -99, 99)
    graph.inputs[0][0] = 3
    graph.loop([count, x], "more", "body")
    with graph.block("more", count, x) as (left, _):
        graph.op("GREATER", [left, graph.constant(0, 32)], bits=1)
    with graph.block("body", count, x) as (left, y):
        graph.op("SUB", [left, graph.constant(1, 32)])
        y = graph.op("GATHER", [graph.op("ABS", [y]), graph.constant([[4, 0, 5, 1, 1, 2]], 32)])
        graph.op("ADD", [y, y])
    stream = compile_tosa(graph.tosa(), flags("u85-256"))
    commands = split_commands(read_payload(stream.payload)[1])
    codes = [each[0] & 0xFFFF for each in commands]
    kept = [0x4100 in codes[index : index + 3] for index in range(len(codes))]
    idle = [
        [IDLE] if code in WAITS and not keep else each
        for each, code, keep in zip(commands, codes, kept, strict=True)
    ]
    racing = with_commands(stream.payload, idle)
    with pytest.raises(FaultyStreamError, match="does not wait"):
        run_stream(stream._replace(payload=racing), graph.inputs)
    mended = stream._replace(payload=with_missing_waits(racing))
    assert_equal(run_stream(mended, graph.inputs), reference(graph.tosa(), graph.inputs))
