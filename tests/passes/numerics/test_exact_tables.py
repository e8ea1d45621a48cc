"""A 16-bit function that bends sharply is looked up, not interpolated."""

import dataclasses

import pytest
import torch
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.passes.numerics.exact_tables import ExactTablesPass
from tests import harness
from tests.accuracy.checks import INT16, check_lowered, exported, quantized, tokens
from tests.corpus import SEQ, One, T, _one
from tests.passes.checks import assert_declined, check_alone, rounded


def sweep(low, high):
    return [(torch.linspace(low, high, 64 * 512).view(1, 64, 512),)]


@pytest.mark.parametrize(
    ("function", "samples", "gathers"),
    [
        (nn.GELU(), sweep(-20, 20), 0),
        (One(torch.exp), sweep(-60, 0), 0),
        (One(torch.reciprocal), sweep(0.01, 30), 1),
        (One(torch.floor), sweep(-30, 30), 1),
    ],
)
def test_a_gather_only_where_a_table_is_too_coarse(executor, function, samples, gathers):
    lowering = check_lowered(executor, quantized(function, samples), samples)
    assert lowering.operator_counts()["GATHER"] == gathers


def test_a_gather_covers_only_the_inputs_that_need_it():
    (tosa,) = harness.lower(quantized(One(torch.rsqrt), sweep(0.01, 30)), INT16).tosa
    assert len(tosa) < 32_000


def config(before, after):
    specs = {
        8: arm_quantizer.get_symmetric_quantization_config().input_activation,
        16: arm_quantizer.get_symmetric_a16w8_quantization_config().input_activation,
    }
    before, after = (
        dataclasses.replace(specs[each], observer_or_fake_quant_ctr=MinMaxObserver)
        for each in (before, after)
    )
    base = arm_quantizer.get_symmetric_quantization_config()
    return dataclasses.replace(base, input_activation=before, output_activation=after)


@pytest.mark.parametrize("bits", [(8, 16, 16), (8, 16, 8), (8, 8, 16), (16, 8, 8)], ids=str)
def test_8_and_16_bits_meet(executor, bits):
    torch.manual_seed(0)
    module, samples = nn.Sequential(nn.Linear(16, 8), nn.Tanh()), tokens(2)
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(INT16)).set_global(config(*bits[1:]))
    quantizer.set_module_type(nn.Linear, config(*bits[:2]))
    prepared = prepare_pt2e(exported(module, samples).module(check_guards=False), quantizer)
    for each in samples:
        prepared(*each)
    program = torch.export.export(convert_pt2e(prepared), samples[0])
    check_lowered(executor, program, samples[:1])


def test_a_function_whose_results_all_round_to_zero(executor):
    module, samples = One(lambda x: torch.cat([x.tanh(), x * 1e6], 2).amax(2)), sweep(-3, 3)
    check_lowered(executor, quantized(module, samples), samples)


def steep(x):
    return rounded(rounded(x.abs() + 0.05, 0.01, 0, torch.int16).rsqrt(), 2e-4, 0, torch.int16)


def test_alone():
    check_alone(ExactTablesPass, _one("", steep, SEQ, T), INT16)


def test_a_target_without_gather_declines_it():
    program = torch.export.export(One(steep), (torch.randn(2, 8),))
    assert_declined("a 16-bit table is too coarse", program, "TOSA-1.0+INT+int16+u55")
