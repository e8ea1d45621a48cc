import io
import math
import operator
import subprocess
import sys

import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from torch.export import Dim

from arm_passes import symbolic
from arm_passes.symbolic import NoProducerError, materialize_symints
from tests.corpus import One
from tests.symbolic.graphs import Symbols, evaluate

aten = torch.ops.aten


def test_needs_torch_only():
    code = "import sys, arm_passes.symbolic; assert 'executorch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_numbers_pass_through_and_other_things_are_refused():
    graph = Symbols().graph([3])
    assert materialize_symints(graph, [1, -1, 2.5]) == [1, -1, 2.5]
    with pytest.raises(TypeError, match="str"):
        materialize_symints(graph, ["s"])


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        (lambda s, t: [s + 1], lambda s, t: [s, s + 1, 2 * s]),
        (lambda s, t: [3 * s + 2], lambda s, t: [s, s // 2]),
        (
            lambda s, t: [(s - 1) // 2 + 1],
            lambda s, t: [(s - 1) // 2 + 1, (s - 1) // 2 * 4, (s - 1) // 2 // 2 + 1],
        ),
        (lambda s, t: [3 * s // 2 + 1], lambda s, t: [s // 2, (3 * s // 2 + 2) // 3]),
        (lambda s, t: [s + t], lambda s, t: [s + t, 2 * (s + t) + 3]),
        (lambda s, t: [s + t, t], lambda s, t: [s]),
        (lambda s, t: [s * t], lambda s, t: [4 * s * t]),
        (lambda s, t: [s * t, 2 * t], lambda s, t: [s, s * s]),
        (lambda s, t: [s, t], lambda s, t: [torch.sym_max(torch.sym_max(s, t), 9), 50 - s - t]),
        (lambda s, t: [s], lambda s, t: [math.trunc(s * 1.5), math.ceil(s / 4), round(s / 4), s / 2, s > 9]),
    ],
)
def test_derived_input_dimensions(shape, wanted):
    symbols = Symbols()
    graph = symbols.graph(shape(symbols.s, symbols.t))
    nodes = materialize_symints(graph, wanted(symbols.s, symbols.t))
    assert all("val" in node.meta for node in graph.nodes if node.op != "output")
    for s, t in [(4, 5), (13, 4), (22, 9)]:
        assert list(evaluate(graph, nodes, torch.empty(shape(s, t)))) == wanted(s, t)


def test_a_multiple_of_a_derived_dimension_is_made_without_dividing():
    symbols = Symbols()
    graph = symbols.graph([2 * symbols.s, symbols.t])
    nodes = materialize_symints(graph, [2 * symbols.s * symbols.t, 6 * symbols.s + symbols.t])
    assert not graph.find_nodes(op="call_function", target=operator.floordiv)
    assert evaluate(graph, nodes, torch.empty(8, 3)) == (24, 27)


def test_a_symbol_that_occurs_in_a_stride_only():
    symbols = Symbols()
    graph = symbols.graph([2, 3])
    with symbols.mode:
        next(iter(graph.nodes)).meta["val"] = torch.empty_strided([2, 3], [symbols.s, 1])
    assert evaluate(graph, materialize_symints(graph, [symbols.s + 1]), torch.empty(2, 9)[:, :3]) == (10,)


def test_no_producer_names_the_symbol_and_the_node():
    symbols = Symbols()
    graph = symbols.graph([(symbols.s - 1) // 2 + 1])
    with graph.inserting_before(graph.output_node().prev), pytest.raises(NoProducerError) as caught:
        materialize_symints(graph, [symbols.s + 1])
    assert f"no producer for {symbols.s}, which node 'neg_default'" in str(caught.value)


@pytest.mark.parametrize("side", ["inserting_before", "inserting_after"])
@pytest.mark.parametrize("position", range(5))
def test_valid_at_any_insertion_point(side, position):
    symbols = Symbols()
    graph = symbols.graph([symbols.s], [symbols.t])
    materialize_symints(graph, [symbols.t])
    output = graph.output_node()
    with getattr(graph, side)(list(graph.nodes)[position]):
        (size,) = materialize_symints(graph, [symbols.s * symbols.t + 1])
        query = symbolic.create_size_node(graph, output.args[0], 0)
        user = graph.call_function(operator.add, (size, query))
    assert size < user and query < user
    output.prepend(user)
    assert evaluate(graph, [user], torch.empty(5), torch.empty(6)) == (36,)


def test_shared_between_calls_and_made_again_once_erased():
    symbols = Symbols()
    graph = symbols.graph([symbols.s])
    (first,), count = materialize_symints(graph, [2 * symbols.s + 1]), len(graph.nodes)
    assert (materialize_symints(graph, [symbols.s * 2 + 1]), len(graph.nodes)) == ([first], count)
    graph.eliminate_dead_code()
    assert evaluate(graph, materialize_symints(graph, [2 * symbols.s + 1]), torch.empty(5)) == (11,)


def test_the_graph_is_indexed_once_however_many_calls(monkeypatch):
    symbols, scans, solver_for = Symbols(), [], symbolic.emit.solver_for
    monkeypatch.setattr(symbolic.emit, "solver_for", lambda graph: scans.append(graph) or solver_for(graph))
    graph = symbols.graph([symbols.s])
    for offset in range(200):
        materialize_symints(graph, [symbols.s + offset])
    assert len(scans) == 1


def test_unbacked_size_and_round_trip():
    module = One(lambda x: x.nonzero() + 1)
    program = torch.export.export(module, (torch.ones(6),), dynamic_shapes=({0: Dim("n", max=9)},))
    graph, output = program.graph, program.graph.output_node()
    count = output.args[0][0].meta["val"].shape[0]
    with graph.inserting_after(next(iter(graph.nodes))), pytest.raises(NoProducerError, match="nonzero"):
        materialize_symints(graph, [count + 2])
    (size,) = materialize_symints(graph, [2 * count + 2])
    output.args[0][0].update_arg(1, size)
    program.graph_module.recompile()
    torch.export.save(program, saved := io.BytesIO())
    assert torch.export.load(saved).module()(torch.tensor([0.0, 1.0, 1.0])).tolist() == [[7], [8]]


def test_a_live_stride_follows_a_layout_change_and_an_input_rooted_one_does_not():
    symbols = Symbols()
    graph = symbols.graph([symbols.s, symbols.t])
    tensor = graph.output_node().args[0]
    live = symbolic.create_stride_node(graph, tensor, 0)
    offset = symbolic.create_storage_offset_node(graph, tensor)
    (rooted,) = materialize_symints(graph, [tensor.meta["val"].stride(0)])
    assert evaluate(graph, [live, rooted, offset], torch.empty(5, 6)) == (6, 6, 0)
    tensor.target = lambda x: x.t().contiguous().t()
    assert evaluate(graph, [live, rooted, offset], torch.empty(5, 6)) == (1, 6, 0)


def expressions():
    """Trees of (operator, left, right) over the names of two sizes."""
    small = st.integers(1, 7)
    total = st.sampled_from([operator.add, operator.sub, operator.mul, torch.sym_max, torch.sym_min])
    partial = st.sampled_from([operator.floordiv, operator.mod])
    return st.recursive(
        st.sampled_from(["s", "t"]),
        lambda inner: st.tuples(total, inner, inner | small) | st.tuples(partial, inner, small),
        max_leaves=6,
    )


def compute(tree, **sizes):
    if isinstance(tree, tuple):
        return tree[0](compute(tree[1], **sizes), compute(tree[2], **sizes))
    return sizes.get(tree, tree)


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(expressions(), st.integers(1, 3), st.integers(0, 2), st.integers(4, 40), st.integers(4, 30))
def test_emitted_graphs_agree_with_sympy(tree, scale, offset, s, t):
    symbols = Symbols()
    graph = symbols.graph([scale * symbols.s + offset], [symbols.s + symbols.t])
    value = compute(tree, s=symbols.s, t=symbols.t)
    expected = value.node.expr.subs({symbols.s.node.expr: s, symbols.t.node.expr: t})
    inputs = torch.empty(scale * s + offset), torch.empty(s + t)
    assert evaluate(graph, materialize_symints(graph, [value]), *inputs) == (expected,)
