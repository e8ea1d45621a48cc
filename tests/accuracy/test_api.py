"""``arm_passes.quantize``, and ``activations`` in the other entry points."""

import json

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

import arm_passes
from arm_passes.buckets import compile_buckets
from arm_passes.cli import main
from tests import harness
from tests.accuracy.checks import INT16, LENGTH, Of, check_lowered, exported, quantized, sqnr, tokens
from tests.corpus import One


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        heads = self.up(self.norm(x))[:, None].chunk(3, -1)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + self.down(nn.functional.gelu(attended[:, 0]))


@pytest.mark.slow
def test_a_block_keeps_its_range_and_its_signal(executor):
    module = Block()
    program = quantized(module, tokens(8))
    assert [(each.lower, each.upper) for each in program.range_constraints.values()] == [(2, 64)]
    unseen = [(torch.randn(1, length, 16),) for length in (2, 64)]
    assert sqnr(program, module, unseen) > 50
    check_lowered(executor, program, unseen)


def test_8_bits_are_arms_recipe(quick_observers):
    module, samples = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16)), tokens(3)
    program = arm_passes.quantize(exported(module, samples), TosaCompileSpec(harness.INT8), iter(samples))
    by_hand = harness.quantize(exported(module, samples), harness.INT8, samples)
    assert torch.equal(program.module()(*samples[1]), by_hand(*samples[1]))


def test_a_sum_has_room_for_longer_inputs():
    module = One(lambda x: x.sum(1))
    program = quantized(module, [(x.abs(),) for (x,) in tokens(4)])
    assert sqnr(program, module, [(torch.ones(1, 64, 16),)]) > 50


def test_branches():
    module = Of(
        lambda m, x: torch.cond(x.sum() > 0, m.one, m.other, (x,)),
        one=nn.Linear(16, 4),
        other=nn.Linear(16, 4),
    )
    samples = [(x + sign,) for (x,), sign in zip(tokens(4), (1, -1, 1, -1), strict=True)]
    assert sqnr(quantized(module, samples), module, samples) > 35


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"program": nn.Tanh()}, "must come from torch.export.export"),
        ({"activations": 12}, "must be 8 or 16"),
        ({"compile_spec": TosaCompileSpec(harness.INT8)}, r"need a target with \+int16"),
        ({"compile_spec": TosaCompileSpec(harness.FLOAT)}, "needs a target with INT"),
        ({"calibration": []}, "holds no sample"),
        ({"calibration": torch.ones(2, 1, 9, 16)}, "must yield samples"),
        ({"calibration": [(torch.ones(1, 65, 16),)]}, "65"),
    ],
)
def test_bad_input(changed, cause):
    good = {"program": exported(nn.Tanh(), tokens(1)), "compile_spec": TosaCompileSpec(INT16)}
    with pytest.raises(ValueError, match=cause):
        arm_passes.quantize(**good | {"calibration": tokens(1), "activations": 16} | changed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stock": True}, "--stock does not go with"),
        ({"quantizer": arm_passes.TOSAQuantizer(TosaCompileSpec(INT16))}, "a recipe of its own"),
        ({"target": harness.FLOAT}, "needs a target with INT"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        arm_passes.verify(nn.Tanh(), tokens(1)[0], activations=16, **options)


@pytest.mark.slow
def test_the_command_and_its_reproducer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.export.save(exported(nn.Tanh(), tokens(1)), "tanh.pt2")
    command = ["tanh.pt2", "-t", harness.INT8, "--activations", "16", "--trials", "1", "-j", "1"]
    assert main([*command, "--min-sqnr", "130"]) == 1
    assert f"on {harness.INT8}+int16" in (text := capsys.readouterr().out) and "16-bit activations" in text
    assert main(["reproducers/tanh", "--min-sqnr", "60", "--json", "report.json"]) == 0
    assert "16-bit activations" in json.dumps(json.loads((tmp_path / "report.json").read_text()))


@pytest.mark.slow
def test_buckets_for_the_u85():
    program = torch.export.export(Block(), tokens(1)[0], dynamic_shapes=LENGTH)
    spec = EthosUCompileSpec("ethos-u85-256")
    built = compile_buckets(
        program, spec, [(1, 16, 16)], calibration=tokens(8), activations=16, integer_io=True
    )
    assert built.manifest.outputs[0].quantization.dtype == "int16"
