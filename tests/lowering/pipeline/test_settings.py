"""The promise holds under other specifications, quantizer settings and kinds of input."""

import io

import pytest
import torch
from executorch.backends.arm import quantizer as arm_quantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from tests import corpus, harness

LENGTH = Dim("length", min=4, max=24)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "config", "options"),
    [
        ("TOSA-1.1+INT+FP+shape", arm_quantizer.get_symmetric_quantization_config(), {}),
        (harness.INT8, arm_quantizer.get_symmetric_quantization_config(is_per_channel=False), {}),
        (
            harness.INT8,
            arm_quantizer.get_symmetric_quantization_config(),
            {"use_composable_quantizer": False},
        ),
        ("TOSA-1.1+INT+int16+shape", arm_quantizer.get_symmetric_a16w8_quantization_config(), {}),
    ],
    ids=["both-profiles", "per-tensor", "legacy-quantizer", "int16"],
)
@pytest.mark.parametrize("name", ["resnet_stem_head", "size_as_scalar"])
def test_quantizer_settings(executor, name, target, config, options):
    torch.manual_seed(0)
    case = corpus.NAMED[name]
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(target), **options).set_global(config)
    prepared = prepare_pt2e(harness.export(case, case.build().eval()).module(), quantizer)
    for sizes in case.trial_sizes():
        prepared(*case.inputs(sizes))
    module = convert_pt2e(prepared)
    program = harness.export(case, module)
    lowering = harness.lower(program, target)
    assert (len(lowering.delegates), lowering.cpu_targets) == (1, [])
    for sizes in case.trial_sizes():
        harness.assert_matches(executor, lowering, program, module, case.inputs(sizes))


def test_control_flow_extension(executor):
    lowering = harness.check(executor, corpus.NAMED["cond"], "TOSA-1.1+FP+shape+cf")
    assert lowering.cpu_targets == ["cond"]


class Loop(nn.Module):
    def forward(self, x):
        def body(step, y):
            return step + 1, (y.reshape(-1, 4) * 0.5 + 1.0).reshape(y.shape)

        return torch.while_loop(lambda step, y: step < 3, body, (torch.tensor(0), x.relu()))[1] * 2.0


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total.add_(x.mean((0, 1)))
        return x.flatten(1) * 2.0


class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, 2, 1)

    def forward(self, x):
        return self.conv(x).relu()


@pytest.mark.parametrize(
    ("module", "make", "axis"),
    [
        (Loop(), lambda n: torch.randn(2, n, 8), 1),
        (Running(), lambda n: torch.randn(2, n, 8), 1),
        (ChannelsLast(), lambda n: torch.randn(2, 3, n, 6).to(memory_format=torch.channels_last), 2),
        (ChannelsLast().half(), lambda n: torch.randn(2, 3, n, 6).half(), 2),
    ],
    ids=["while-loop", "mutable-buffer", "channels-last", "half"],
)
def test_kinds_of_program_after_save_and_load(executor, module, make, axis):
    exported = torch.export.export(module, (make(9),), dynamic_shapes=({axis: LENGTH},))
    torch.export.save(exported, saved := io.BytesIO())
    lowering = harness.lower(torch.export.load(saved), harness.FLOAT)
    assert lowering.delegates
    assert not any(each.failed_pass for each in lowering.partitioner.cpu_operators)
    for x in map(make, (4, 7, 24)):
        tolerance = 1e-2 if x.dtype == torch.half else 1e-3
        torch.testing.assert_close(executor.run(lowering.program, [x])[0], module(x), atol=tolerance, rtol=0)
    # ExecuTorch itself has no while_loop on the CPU.
    assert isinstance(module, Loop) or lowering.manager.to_executorch().buffer


def test_a_size_as_a_program_input(executor):
    class Tile(nn.Module):
        def forward(self, x, count):
            return x.expand(count, -1) * 2.0

    x = torch.randn(1, 8)
    program = torch.export.export(Tile(), (x, 5), dynamic_shapes=(None, Dim.DYNAMIC(min=2, max=9)))
    lowering = harness.lower(program, harness.FLOAT)
    assert len(lowering.delegates) == 1
    torch.testing.assert_close(executor.run(lowering.program, [x, 7])[0], Tile()(x, 7))
