"""The first wrong operator is found, whether its values are wrong or its stream is faulty."""

import numpy as np
import pytest

from arm_passes.running.ethos_u import locate
from arm_passes.running.ethos_u.locate import Culprit, first_wrong_operator
from arm_passes.running.ethos_u.vela import VelaError, compile_tosa
from arm_passes.upstream.flatbuffer import read_blocks
from tests.running.ethos_u.graphs import Graph, flags, reference

FLAGS = flags("u85-256")


def network(bits=8):
    """It has a second input that is read late, and a tensor that several operators read."""
    graph = Graph()
    x, late = graph.input([1, 8, 8, 4], bits), graph.input([1, 6, 6, 4], bits)
    values = [graph.conv(x, 4)]
    values.append(graph.transpose(values[-1], [0, 2, 1, 3]))
    values.append(graph.pool(values[-1], (3, 3), pad=(1, 1, 1, 1)))
    values.append(graph.op("CONCAT", [values[-1], values[0], late], 3, shape=[1, 6, 6, 12]))
    values.append(graph.table(values[-1]))
    return graph, [each.name for each in values]


def test_a_right_stream_has_no_culprit():
    graph, _ = network()
    assert first_wrong_operator(graph.tosa(), FLAGS, graph.inputs, reference) is None


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("first", [1, 2, 3, 4])
def test_the_first_of_several_differences_is_named(bits, first):
    graph, names = network(bits)

    def differing(tosa, inputs):
        outputs = zip(read_blocks(tosa)[0].outputs, reference(tosa, inputs), strict=True)
        return [np.invert(each) if name in names[first:] else each for name, each in outputs]

    operator = names[first].rpartition("_")[0].upper()
    assert first_wrong_operator(graph.tosa(), FLAGS, graph.inputs, differing) == Culprit(
        operator, names[first]
    )


def test_a_faulty_stream_is_blamed_and_a_graph_that_vela_refuses_is_passed_over(monkeypatch):
    graph, names = network()

    def planted(tosa, vela_flags):
        outputs = set(read_blocks(tosa)[0].outputs)
        if names[1] in outputs:
            raise VelaError
        stream = compile_tosa(tosa, vela_flags)
        return stream._replace(constants=b"", scratch_bytes=0) if outputs & set(names[3:]) else stream

    monkeypatch.setattr(locate, "compile_tosa", planted)
    assert first_wrong_operator(graph.tosa(), FLAGS, graph.inputs, reference) == Culprit("CONCAT", names[3])


def test_vela_s_refusal_names_the_operator():
    graph = Graph()
    graph.op("BITWISE_NOT", [graph.input([4])])
    with pytest.raises(VelaError, match="could not run on NPU"):
        compile_tosa(graph.tosa(), flags("u55-128"))


def test_vela_s_refusal_of_invalid_tosa():
    graph = Graph()
    graph.op("ADD", [graph.input([4]), graph.input([4])])
    with pytest.raises(VelaError, match=r"(?i)add"):
        compile_tosa(graph.tosa(), FLAGS)
