"""The digest tells a right move of a transpose or a view from a wrong one."""

import pytest
import torch
from executorch.exir import to_edge

from arm_passes.passes.layout.routing import routes_alike
from tests.corpus import One


def graph_of(function):
    program = torch.export.export(One(function), (torch.randn(4, 4, 4),))
    return to_edge(program).exported_program().graph


# A program, the same with one move, and that move done wrongly.
MOVES = {
    "slice": (lambda x: -x.mT[:, :2], lambda x: (-x[..., :2]).mT, lambda x: -x[:, :2]),
    "view": (
        lambda x: x[:, :1].reshape(4, 4),
        lambda x: x.view(4, 16)[:, :4],
        lambda x: x.view(16, 4)[:4],
    ),
    "sum": (lambda x: x.mT.sum(1, True), lambda x: x.sum(2, True).mT, lambda x: x.sum(1, True)),
    "operand": (lambda x: x.mT * x, lambda x: (x * x.mT).mT, lambda x: (x * x).mT),
    "cat": (
        lambda x: torch.cat([x.mT, x], 1),
        lambda x: torch.cat([x, x.mT], 2).mT,
        lambda x: torch.cat([x, x], 2).mT,
    ),
    "product": (
        lambda x: x.mT.relu()[:, :2].contiguous().bmm(x),
        lambda x: x[..., :2].relu().mT.contiguous().bmm(x),
        lambda x: x[:, :2].relu().bmm(x),
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_only_the_right_move_keeps_it(name):
    original, right, wrong = map(graph_of, MOVES[name])
    assert routes_alike(original, right)
    assert not routes_alike(original, wrong)
