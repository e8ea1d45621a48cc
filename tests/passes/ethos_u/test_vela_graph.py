"""A workaround that adds taps to a kernel gives them the weight's zero point."""

import pytest
import torch
from torch import nn

from arm_passes.passes.ethos_u.cached_biases import DistinguishWeightsPass
from arm_passes.passes.ethos_u.gapped_transposed_convs import CloseKernelGapsPass
from arm_passes.passes.ethos_u.long_axes.long_dilations import SpreadKernelsPass
from patches.vela.faults import FAULTS, U55, Program
from tests import streams
from tests.passes.checks import changing_on_1_6


def equal_groups():
    conv = nn.Conv2d(4, 4, 3, groups=2)
    with torch.no_grad():
        conv.weight.copy_(conv.weight[:2].repeat(2, 1, 1, 1))
    return conv


@pytest.mark.parametrize(
    ("graph_pass", "program"),
    [
        (CloseKernelGapsPass, Program(lambda: nn.ConvTranspose2d(2, 2, 1, 2), (1, 2, 3, 300))),
        (DistinguishWeightsPass, Program(equal_groups, (1, 4, 7, 7), U55)),
        (SpreadKernelsPass, FAULTS["long_dilations"]),
    ],
    ids=["gaps", "biases", "dilations"],
)
def test_a_weight_whose_zero_point_is_not_0(executor, quick_observers, graph_pass, program):
    """Arm's quantizer gives no such weight, but a model may be quantized by other means."""
    inputs = (torch.randn(program.shape),)
    model = streams.quantize(program.model(), inputs, program.target, per_channel=False)
    dequantize = torch.ops.quantized_decomposed.dequantize_per_tensor.default
    for node in model.graph.find_nodes(op="call_function", target=dequantize):
        if node.args[0].op == "get_attr" and node.args[5] == torch.int8:
            node.update_arg(2, 40)
    model.recompile()
    with changing_on_1_6(graph_pass):
        made = streams.lower(model, inputs, program.target)
    assert made.cpu_targets == []
    streams.assert_right(executor, made, inputs)
