"""A generated graph that fails is shown in its reduced form."""

import pytest
import torch

from tests.generated.graphs import Graph
from tests.generated.reducing import as_module, reducing

LINES = ["m[0](v[0])", "v[1].tanh()", "v[2] * v[0]", "v[3].flip(1)", "v[4].relu()", "v[5] + v[1]", "-v[6]"]


def test_the_error_lists_the_operator_at_fault():
    graph = Graph([(2, 4)], ["nn.Linear(4, 4)"], LINES, [2, 7])

    def export():
        return torch.export.export(graph.module(), graph.inputs())

    def check(program, inputs):
        as_module(program).eval()(*inputs)
        assert not program.graph.find_nodes(op="call_function", target=torch.ops.aten.flip.default)

    with pytest.raises(AssertionError) as raised, reducing(export, [graph.inputs()], check):
        check(export(), graph.inputs())
    (note,) = raised.value.__notes__
    assert note.count("torch.ops.aten.") == 1 and "aten.flip" in note
