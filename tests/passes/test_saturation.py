"""A quantized value is clipped between two operators, as in the quantized model."""

import torch
from executorch.backends.arm.quantizer import get_symmetric_a16w8_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from tests import harness
from tests.corpus import Two


def assert_clipped(executor, module, converted, target, inputs):
    program = torch.export.export(converted, inputs)
    lowering = harness.lower(program, target)
    assert lowering.cpu_targets == []
    assert not torch.allclose(converted(*inputs), module(*inputs), atol=0.5), "nothing is clipped"
    harness.assert_matches(executor, lowering, program, converted, inputs)


def test_between_two_additions(executor):
    module, x = Two(lambda x, y: (x + y) - x), torch.linspace(-1, 1, 64)
    samples = [(x, x.flip(0).clone()), (x, torch.zeros(64))]
    converted = harness.quantize(torch.export.export(module, samples[0]), harness.INT8, samples)
    assert_clipped(executor, module, converted, harness.INT8, (x, x.clone()))


def test_after_a_16_bit_convolution(executor):
    conv, target = torch.nn.Conv2d(2, 1, 1, bias=False), "TOSA-1.0+INT+int16"
    torch.nn.init.ones_(conv.weight)
    module, x = Two(lambda x, y, conv: conv(x) + y, conv), torch.linspace(-99, 99, 16).view(1, 1, 4, 4)
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(target))
    quantizer.set_global(get_symmetric_a16w8_quantization_config())
    sample = torch.cat([x, x * -0.5], 1), x * 0.5
    prepared = prepare_pt2e(torch.export.export(module, sample).module(), quantizer)
    prepared(*sample)
    assert_clipped(executor, module, convert_pt2e(prepared), target, (torch.cat([x, x], 1), x * -0.5))
