"""State that the caller feeds back, and state in buffers, in integers."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.buckets import Manifest, UsageError
from arm_passes.testing import reference_runner
from tests import references
from tests.buckets.firmware.builds import U55, U85, build
from tests.schemas import validated


class Leaky(nn.Module):
    """Its state grows for many steps, and starts at zeros."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 6)

    def forward(self, x, h):
        h = 0.8 * h + self.mix(x)
        return 2 * h, h


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)
        self.register_buffer("past", torch.full((1, 2, 4), 0.25))

    def forward(self, x):
        x = torch.cat([self.past, self.mix(x)], 1)
        self.past.copy_(x[:, -2:])
        return x[:, 2:] + x[:, :-2]


ARGS = (torch.ones(1, 4), torch.zeros(1, 6))


def test_thirty_steps_on_copied_integers(tmp_path, quick_observers):
    torch.manual_seed(0)
    model, frames = Leaky(), list(torch.rand(70, 1, 4) + 1)
    program = build(model, [ARGS], calibration=frames[30:], feedback={"h": "output_1"})
    program.save(tmp_path / "net.pte")
    assert validated("manifest", tmp_path / "net.buckets.json")["feedback"] == {"h": "output_1"}
    manifest = Manifest.load(tmp_path / "net.pte")
    (_, state), (_, returned) = manifest.inputs, manifest.outputs
    assert state.quantization == returned.quantization

    h, integers, actual, expected = ARGS[1], state.quantization.quantize(ARGS[1]), [], []
    with reference_runner(program) as run, torch.no_grad():
        for x in frames[:30]:
            actual.append(run(x, integers))
            integers = returned.quantization.quantize(actual[-1][1])
            expected.append(model(x, h))
            h = expected[-1][1]
    assert references.sqnr(actual, expected) > 28


def test_the_sqnr_is_that_of_the_closed_loop(quick_observers):
    """Each step adds less than half a step of the state, so the quantized sum never moves."""

    class Creeping(nn.Module):
        def forward(self, x, h):
            return h + x

    frames = [torch.ones(1, 4)] * 8
    options = {"target": "TOSA-1.0+INT", "feedback": "h=output_0", "trials": 1, "jobs": 1}
    args = (torch.ones(1, 4), torch.full((1, 4), 600.0))
    report = arm_passes.verify(Creeping(), args, calibration=frames, **options)
    # One step is off by 1 in 600, which is about 55 dB. The error grows to 32 in 32 steps.
    assert 25 < report.sqnr[0] < 38
    assert "state fed back" in [each.why for each in report.trials]


def test_an_unmarked_pair_is_pointed_out(quick_observers):
    report = arm_passes.verify(Leaky(), ARGS, target="TOSA-1.0+INT", buckets=[{}], min_sqnr=0, jobs=1)
    assert any("--feedback h=output_1" in each for each in report.notes)


@pytest.mark.parametrize(
    ("feedback", "cause"),
    [
        ("h", "takes INPUT=OUTPUT"),
        ("g=output_1", "no input|'g'"),
        ("h=output_2", "the outputs output_0, output_1"),
        ("x=output_0", r"x is float32 \[1, 4\], but output_0 is float32 \[1, 6\]"),
        (["h=output_1", "h=output_1"], "gives h twice"),
    ],
)
def test_refusals(feedback, cause):
    with pytest.raises(UsageError, match=cause):
        arm_passes.verify(Leaky(), ARGS, target=U55, feedback=feedback)


@pytest.mark.slow
def test_state_in_buffers_needs_only_a_copy(quick_observers):
    torch.manual_seed(0)
    model, samples = Buffered(), [(torch.randn(1, length, 4),) for length in (3, 1, 3, 1, 1, 3)]
    lengths = ({1: Dim("length", min=1, max=8)},)
    program = build(model, samples, target=U85, shapes=["1x1x4", "1x3x4"], dynamic_shapes=lengths)
    assert program.manifest.kernels == ("aten::copy_",)
    assert [(each.dtype, each.shared) for each in program.manifest.state] == [("int8", True)]
    with reference_runner(program) as run:
        actual = [run(*each) for each in samples]
    assert references.sqnr(actual, references.run_in_turn(model, samples)) > 30
