import pytest
import torch

from arm_passes.passes.constants.positional import is_positional
from tests.corpus import One

FUNCTIONS = {
    "elementwise": (lambda p, n: (p * 0.5).cos(), True),
    "outer": (lambda p, n: p[:, None] - p[None], True),
    "running_sum": (lambda p, n: p.cumsum(0), True),
    "from_the_front": (lambda p, n: p[2:], True),
    "after_a_constant": (lambda p, n: torch.cat([torch.ones(2), p]), True),
    "divided_by_the_size": (lambda p, n: p / n, False),
    "divided_by_the_last": (lambda p, n: p / p[-1], False),
    "flipped": (lambda p, n: p.flip(0), False),
    "from_the_end": (lambda p, n: p[-2:], False),
    "twice": (lambda p, n: torch.cat([p, p]), False),
    "repeated": (lambda p, n: p.repeat(2), False),
    "flattened": (lambda p, n: (p[:, None] - p[None]).flatten(), False),
    "summed": (lambda p, n: p.sum(0), False),
    "multiplied": (lambda p, n: p[None] @ p[:, None], False),
    "from_the_size": (lambda p, n: torch.arange(n, 2 * n), False),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_the_values(name):
    function, expected = FUNCTIONS[name]
    module = One(lambda x: function(torch.arange(x.shape[0]).float(), x.shape[0]))
    small, large = module(torch.zeros(5)), module(torch.zeros(9))
    assert torch.allclose(small, large[tuple(map(slice, small.shape))]) == expected
    shapes = ({0: torch.export.Dim.DYNAMIC(min=5, max=9)},)
    graph = torch.export.export(module, (torch.zeros(7),), dynamic_shapes=shapes).graph
    tensors = [x for x in graph.nodes if x.op == "call_function" and torch.is_tensor(x.meta.get("val"))]
    assert all(map(is_positional, tensors)) == expected
