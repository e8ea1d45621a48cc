"""A tensor that shares a range with a far larger one keeps its own for its other readers."""

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.buckets.per_size import calibrated_as_one
from tests import corpus, harness, references, streams
from tests.corpus import One

PROGRAMS = {
    "cat": lambda x: torch.cat([x * 1000, x], 1),
    "stack": lambda x: torch.stack([x, x * 1000]).sum(0),
    "nested": lambda x: torch.cat([(y := torch.cat([x * 30, x], 1)) * 1000, y], 1),
    "two_joins": lambda x: (torch.cat([(y := torch.cat([x * 30, x], 1)) * 30, y, x], 1), x.tanh()),
    "view": lambda x: torch.cat([x[:, :2] * 1000, x[:, 2:].flip(1)], 1).abs(),
    "split": lambda x: torch.cat([(parts := x.split(2, 1))[0] * 1000, parts[1]], 1).abs(),
    "both_operands": lambda x: (torch.cat([x, y := x.tanh(), x * 1000], 1), x + y),
    "returned": lambda x: (y := x.tanh(), F.pad(y, (0, 0, 1, 1), value=-1e4)),
    "comparison": lambda x: x * (x < 1000),
    "where": lambda x: torch.where(x > 0, x * 1000, x),
}


def converted_and_worst_sqnr(model, classes=arm_passes):
    samples = [(torch.randn(1, 4, 50, generator=torch.Generator().manual_seed(0)),)]
    program = torch.export.export(model, samples[0])
    converted = harness.quantize(program, harness.INT8, samples, classes, least_sqnr=None)
    return converted, references.sqnr(*(references.run_in_turn(each, samples) for each in (converted, model)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_output_keeps_its_eight_bits(name):
    assert converted_and_worst_sqnr(One(PROGRAMS[name]))[1] > 30


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 4, 1)

    def forward(self, x):
        y = self.conv(x)
        return torch.cat([y * 1000, x], 1).abs(), y


@pytest.mark.parametrize("target", [streams.U85, streams.U55])
def test_a_layer_counts_its_bias_in_the_new_steps(executor, target):
    assert converted_and_worst_sqnr(Skip())[1] > 30
    streams.check(executor, Skip(), (1, 4, 50), target)


@pytest.mark.parametrize(("target", "bits", "gain"), [(harness.INT8, 8, 1e3), (harness.INT16, 16, 1e6)])
def test_it_is_verified(target, bits, gain):
    model = One(lambda x: torch.cat([x * gain, x], 1).sum(1))
    report = arm_passes.verify(
        model, (torch.randn(1, 4, 50),), target=target, activations=bits, trials=1, jobs=1
    )
    assert report.ok, report


def test_an_input_that_is_fed_back_keeps_the_scale_of_its_output():
    samples = [(torch.randn(1, 4, 50),)]
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(harness.INT8))
    quantizer.set_global(get_symmetric_quantization_config())
    program = torch.export.export(One(lambda x: (torch.cat([x * 1000, x], 1), x * 1000)), samples[0])
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    with calibrated_as_one([prepared], {0: 1}):
        prepared(*samples[0])
    graph = convert_pt2e(prepared).graph
    (first,), returned = graph.find_nodes(op="placeholder")[0].users, graph.output_node().args[0][1]
    assert first.args[1:] == returned.args[1:]


def test_tensors_of_like_size_are_quantized_as_stock_does(quick_observers):
    model = One(lambda x: torch.cat([x + x.tanh(), x], 1).abs())
    ours, stock = (converted_and_worst_sqnr(model, classes=each)[0] for each in (arm_passes, harness.STOCK))
    steps = [
        [node.args[1:] for node in each.graph.nodes if ".quantize_per" in str(node.target)]
        for each in (ours, stock)
    ]
    assert steps[0] == steps[1] != []


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_parted_ranges_are_lowered(executor, quick_observers, name, static):
    case = corpus._one("", PROGRAMS[name], (1, 4, "n"), {"n": (8, 50)})
    harness.check_delegated(executor, case, harness.INT8, static)
