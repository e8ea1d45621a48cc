"""The bytes that ExecuTorch stores for a delegate."""

import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from executorch.backends.arm.arm_vela import vela_compile

from arm_passes.running.ethos_u import FaultyStreamError, UnsupportedStreamError, run_delegate
from arm_passes.upstream.hardware import move_weights_to_named_data
from tests.running.ethos_u.graphs import Graph, assert_equal, flags, reference


@pytest.fixture(scope="module")
def case():
    graph = Graph()
    graph.conv(graph.input([1, 6, 6, 4]), 8)
    graph.op("GREATER", [graph.input([3, 5], 32), graph.input([3, 5], 32)], bits=1)
    delegate = vela_compile(graph.tosa(), flags("u85-256")).processed_bytes
    return delegate, graph.inputs, reference(graph.tosa(), graph.inputs)


def test_outputs_have_the_types_of_the_call_or_else_vela_s(case):
    delegate, inputs, expected = case
    types = [((1, 4, 4, 8), np.int8), ((3, 5), np.bool_)]
    actual = run_delegate(delegate, {}, inputs, types)
    assert [(each.shape, each.dtype) for each in actual] == types
    assert_equal(actual, expected)
    assert_equal(run_delegate(delegate, {}, inputs), expected)


def test_shared_weights(case):
    delegate, inputs, expected = case
    move_weights_to_named_data(moved := SimpleNamespace(processed_bytes=delegate))
    store = moved._named_data_store_output
    named_data = {key: store.buffers[entry.buffer_index] for key, entry in store.pte_data.items()}
    assert_equal(run_delegate(moved._processed_bytes, named_data, inputs), expected)
    with pytest.raises(FaultyStreamError, match="needs the named data"):
        run_delegate(moved._processed_bytes, {}, inputs)


def test_a_call_that_does_not_fit_the_ports_is_a_fault(case):
    delegate, inputs, _ = case
    with pytest.raises(FaultyStreamError, match="stream's inputs"):
        run_delegate(delegate, {}, inputs[::-1])
    with pytest.raises(FaultyStreamError, match="stream's outputs"):
        run_delegate(delegate, {}, inputs, [((1, 4, 4, 8), np.int8)])


def test_damaged_blocks(case):
    delegate, inputs, _ = case
    count = delegate.index(b"inputs\0") + 32
    for damaged, error, message in [
        (b"TOSA" + delegate, FaultyStreamError, "not an Ethos-U delegate"),
        (delegate[: len(delegate) // 2], FaultyStreamError, "lacks the blocks"),
        (delegate[:count] + b"\x09" + delegate[count + 1 :], FaultyStreamError, "stated length"),
        (delegate + struct.pack("<32s", b"persistent_size"), UnsupportedStreamError, "persistent_size"),
    ]:
        with pytest.raises(error, match=message):
            run_delegate(damaged, {}, inputs)


def test_it_needs_no_torch():
    code = (
        "import sys, arm_passes.running.ethos_u.locate; assert not {'torch', 'executorch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
