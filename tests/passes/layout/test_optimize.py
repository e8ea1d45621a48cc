"""The layout pass on its own: it removes permutes, and changes no result."""

import pytest
import torch
from torch.export import Dim

from arm_passes.passes.layout.optimize import OptimizeLayoutPass
from arm_passes.testing import check_pass
from tests.corpus import One, _one
from tests.harness import INT16
from tests.passes.checks import check_whole

THERE, BACK = (0, 2, 3, 1), (0, 3, 1, 2)
PROGRAMS = {
    "inverse_pair": (lambda x: x.permute(THERE).permute(BACK) * 2.0, 0),
    "two_become_one": (lambda x: x.permute(THERE).permute(THERE), 1),
    "across_elementwise": (lambda x: x.permute(THERE).tanh().exp().permute(BACK), 0),
    "across_a_sum_of_two": (lambda x: (x.permute(THERE) + x.exp().permute(THERE)).permute(BACK), 0),
    "across_a_reduction": (lambda x: x.permute(THERE).amax(1, keepdim=True).permute(BACK), 0),
    "across_a_concatenation": (
        lambda x: torch.cat([x.permute(THERE), x.exp().permute(THERE)], 3).permute(BACK),
        0,
    ),
    "of_unit_axes": (lambda x: x[:1].permute(1, 0, 2, 3).tanh(), 0),
}


@pytest.mark.parametrize(("function", "left"), PROGRAMS.values(), ids=PROGRAMS)
def test_permutes_that_are_left(function, left):
    def count(graph_module):
        counts.append(sum("permute" in str(node.target) for node in graph_module.graph.nodes))

    counts, shapes = [], ({2: Dim("h", min=4, max=9), 3: Dim("w", min=4, max=9)},)
    check_pass(
        OptimizeLayoutPass,
        One(function),
        (torch.randn(2, 3, 5, 7),),
        dynamic_shapes=shapes,
        after=[count],
        trials=3,
    )
    assert counts == [left]


def test_a_48_bit_accumulator_is_not_permuted(executor, quick_observers):
    def function(x):
        pairs = x.unfold(2, 2, 1).index_select(3, torch.tensor([1, 0, 1], dtype=torch.int32))
        return torch.nn.functional.interpolate(pairs, size=(9, 5), mode="bilinear")

    check_whole(executor, _one("", function, (1, "t", 3), {"t": (2, 5)}), INT16)
