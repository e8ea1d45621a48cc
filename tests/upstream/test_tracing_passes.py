"""The functions of ``arm_passes.symbolic`` inside a pass that traces."""

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch.export import Dim

from arm_passes import symbolic
from arm_passes.upstream.arm import ArmPass
from tests.corpus import One

edge = ops.edge.aten


def replacing_neg(build, base=ExportPass):
    """A pass that replaces ``neg(x)`` by the operator and arguments that ``build(self, x)`` gives."""

    class Pass(base):
        _passes_required_after = frozenset()

        def call_operator(self, op, args, kwargs, meta):
            if op == edge.neg.default:
                op, args = build(self, args[0])
            return super().call_operator(op, args, kwargs, meta)

    return Pass()


def transformed(function, graph_pass):
    shapes = ({0: Dim("rows", min=3, max=20) + 1},)
    manager = to_edge(torch.export.export(One(function), (torch.ones(6, 3),), dynamic_shapes=shapes))
    with symbolic.forbid_raw_symints():
        return manager.transform([graph_pass])


def sevens(self, x):
    return edge.full.default, (symbolic.materialize_symints(self, x.data.shape), 7.0)


@pytest.mark.parametrize("base", [ExportPass, ArmPass])
def test_materialized_sizes_are_what_call_operator_takes(base):
    manager = transformed(lambda x: -torch.cat([x, x[1:]]), replacing_neg(sevens, base))
    for rows in (4, 21):
        result = manager.exported_program().module()(torch.ones(rows, 3))
        assert torch.equal(result, torch.full((2 * rows - 1, 3), 7.0))
    assert manager.to_executorch().buffer


def test_sizes_in_a_branch_come_from_the_branch():
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: -y, lambda y: y * 2, (x,))

    module = transformed(function, replacing_neg(sevens)).exported_program().module()
    assert torch.equal(module(torch.ones(9, 3)), torch.full((9, 3), 7.0))


def test_a_data_dependent_size():
    module = transformed(lambda x: -x[x > 0], replacing_neg(sevens)).exported_program().module()
    assert torch.equal(module(torch.eye(9, 3)), torch.full((3,), 7.0))


def test_live_queries_and_their_results_as_values():
    def build(self, x):
        size = symbolic.create_size_node(self, x, -1)
        stride = symbolic.create_stride_node(self, x, 0)
        offset = symbolic.create_storage_offset_node(self, x)
        sizes = symbolic.materialize_symints(self, [size, stride, offset, size.data * 2, 5])
        return edge.full.default, (sizes, 7.0)

    program = torch.export.export(
        One(torch.neg), (torch.ones(3, 6),), dynamic_shapes=({1: Dim("columns", min=2, max=20)},)
    )
    module = replacing_neg(build)(to_edge(program).exported_program().graph_module).graph_module
    (result,) = module(torch.ones(4, 10)[1:, :4])
    assert result.shape == (4, 10, 10, 8, 5)


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda self, x: symbolic.create_size_node(self.tracer.graph, x, 0), "give the pass itself"),
        (lambda self, x: symbolic.create_size_node(self, x.data, 0), "not its data"),
        (lambda self, x: symbolic.materialize_symints(ExportPass(), x.data.shape), "is not tracing"),
        (lambda self, x: symbolic.materialize_symints(self.tracer, x.data.shape), "Graph or an ExportPass"),
    ],
)
def test_misuse_is_explained(misuse, advice):
    value = torch.export.export(One(torch.neg), (torch.ones(6),), dynamic_shapes=({0: Dim("n", max=9)},))
    with pytest.raises(TypeError, match=advice):
        replacing_neg(misuse)(to_edge(value).exported_program().graph_module)


def test_the_hard_error_names_the_line_in_the_pass():
    graph_pass = replacing_neg(lambda self, x: (edge.full.default, (list(x.data.shape), 7.0)))
    with pytest.raises(Exception, match="'Pass'") as raised:
        transformed(torch.neg, graph_pass)
    assert isinstance(raised.value.__cause__, symbolic.RawSymIntError)
    line = type(graph_pass).call_operator.__code__.co_firstlineno + 3
    assert str(raised.value.__cause__).startswith(f"{__file__}:{line},")
