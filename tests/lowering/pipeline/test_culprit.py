"""The operator on which a pass fails is found, also if the error does not name it."""

import pytest
import torch

from arm_passes.lowering.pipeline.culprit import find_culprit
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.tracing.retrace import copy_of
from tests.corpus import One

aten = torch.ops.aten


@pytest.fixture(scope="module")
def module():
    def function(x):
        y = x.tanh().exp().sigmoid().exp()
        return torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))

    return torch.export.export(One(function), (torch.randn(3),)).graph_module


def failing_on(*targets, kind=KeyError):
    """A pass that fails if it sees all of these operators."""

    def run(graph_module):
        if {node.target for node in all_nodes(graph_module)} >= {*targets}:
            raise kind("planted")

    return run


@pytest.mark.parametrize(
    ("targets", "name"),
    [
        ([aten.tanh.default], "tanh"),
        ([aten.exp.default], "exp"),
        ([aten.tanh.default, aten.sigmoid.default], "sigmoid"),
        ([aten.cos.default], "cos"),
    ],
    ids=["first", "first_of_two_calls", "last_of_a_pattern", "in_a_branch"],
)
def test_the_operator_is_found(module, targets, name):
    before = [node.target for node in all_nodes(module)]
    culprit = find_culprit(KeyError(), module, failing_on(*targets))
    assert culprit.name == name and culprit in all_nodes(module)
    assert [node.target for node in all_nodes(module)] == before


def test_a_node_that_the_error_names_needs_no_search(module):
    error = KeyError()
    error.node = copy_of(module).graph.find_nodes(op="call_function", target=aten.exp.default)[1]
    culprit = find_culprit(error, module, lambda _: pytest.fail("the pass was run again"))
    assert culprit.name == "exp_1" and culprit.graph is module.graph


@pytest.mark.parametrize(
    "run",
    [failing_on(), failing_on(aten.abs.default), failing_on(aten.exp.default, kind=ValueError)],
    ids=["always_fails", "never_fails", "fails_otherwise"],
)
def test_no_operator_is_blamed_for_an_error_that_it_does_not_explain(module, run):
    assert find_culprit(KeyError(), module, run) is None
