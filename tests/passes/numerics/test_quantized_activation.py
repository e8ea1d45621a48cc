"""A ReLU is kept where its zero point is not the lowest quantized value."""

from torch import nn

from arm_passes.passes.numerics.quantized_activation import FuseQuantizedActivationPass
from arm_passes.upstream.arm import edge
from tests import harness
from tests.corpus import HW, IMAGE, NAMED, _one
from tests.harness import INT8
from tests.passes.checks import check_alone, rounded


def test_alone():
    case = _one(
        "",
        lambda x, conv: rounded(conv(rounded(x)).relu(), 0.02, 10),
        IMAGE,
        HW,
        lambda: [nn.Conv2d(3, 2, 1)],
    )

    def count(graph_module):
        counts.append(len(graph_module.graph.find_nodes(op="call_function", target=edge.relu.default)))

    counts = []
    check_alone(FuseQuantizedActivationPass, case, INT8, after=[count])
    assert counts == [1]


def test_a_static_relu_that_shares_its_range_with_a_signed_tensor(executor, quick_observers):
    assert harness.check_delegated(executor, NAMED["relu_into_cat"], INT8, static=True).delegates
