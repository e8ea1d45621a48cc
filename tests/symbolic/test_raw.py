import pytest
import torch
from torch.export import Dim
from torch.fx import GraphModule

from arm_passes.symbolic import NoProducerError, find_raw_symints, repair_raw_symints
from tests.corpus import One
from tests.symbolic.graphs import Symbols

aten = torch.ops.aten


def empty_like_a_dead_tensor():
    symbols = Symbols()
    graph = symbols.graph([symbols.s, symbols.t])
    output = graph.output_node()
    value = output.args[0].meta["val"]
    with graph.inserting_before(output):
        node = graph.call_function(aten.empty_strided.default)
    node.args, node.kwargs = (list(value.shape),), {"stride": list(value.stride())}
    output.args = (node,)
    return GraphModule({}, graph), symbols


@pytest.mark.parametrize(("mode", "source_survives"), [("live", True), ("input-rooted", False)])
def test_only_an_input_rooted_repair_lets_the_source_die(mode, source_survives):
    module, _ = empty_like_a_dead_tensor()
    assert [raw.node.target for raw in find_raw_symints(module)] == [aten.empty_strided.default] * 3
    assert repair_raw_symints(module, mode=mode) == 3
    module.graph.eliminate_dead_code()
    targets = [node.target for node in module.graph.nodes]
    assert (aten.neg.default in targets, aten.sym_stride.int in targets) == (source_survives, source_survives)
    assert list(find_raw_symints(module)) == []
    assert module(torch.empty(5, 6)).stride() == (6, 1)


def test_the_caller_must_choose_a_mode():
    module, _ = empty_like_a_dead_tensor()
    with pytest.raises(TypeError):
        repair_raw_symints(module)
    with pytest.raises(ValueError, match="'live' or 'input-rooted'"):
        repair_raw_symints(module, mode="any")


def test_a_repair_that_cannot_finish_changes_no_argument():
    module, symbols = empty_like_a_dead_tensor()
    module.graph.output_node().args = (
        (module.graph.output_node().args[0], symbols.env.create_unbacked_symint()),
    )
    with pytest.raises(NoProducerError, match="u0"):
        repair_raw_symints(module, mode="input-rooted")
    assert len(list(find_raw_symints(module))) == 4


def test_floats_and_bools_are_found_and_repaired():
    symbols = Symbols()
    graph = symbols.graph([symbols.s])
    graph.output_node().args = ((symbols.s / 2, symbols.s > 6),)
    module = GraphModule({}, graph)
    assert [type(raw.value) for raw in find_raw_symints(module)] == [torch.SymFloat, torch.SymBool]
    repair_raw_symints(module, mode="live")
    assert module(torch.empty(5)) == (2.5, False)


def test_a_size_that_a_branch_cannot_see_is_passed_in():
    module = One(lambda x: torch.cond(x.sum() > 0, lambda y: y * 2, lambda y: y * 3, (x.sum(0),)))
    traced = torch.export.export(
        module, (torch.ones(6, 2),), dynamic_shapes=({0: Dim("n", max=9)},)
    ).graph_module
    (product,) = traced.true_graph_0.graph.find_nodes(op="call_function", target=aten.mul.Tensor)
    product.update_arg(1, next(iter(traced.graph.nodes)).meta["val"].shape[0] + 1)
    assert [raw.module for raw in find_raw_symints(traced)] == [traced.true_graph_0]
    repair_raw_symints(traced, mode="input-rooted")
    assert traced(torch.ones(4, 2))[0].tolist() == [20, 20]
    assert traced(-torch.ones(4, 2))[0].tolist() == [-12, -12]
