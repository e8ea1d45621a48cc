"""What the tests of the 16-bit recipe share."""

from collections import Counter

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

import arm_passes
from arm_passes.model.exported import Model
from arm_passes.model.quantize import prepare
from arm_passes.model.target import Target
from arm_passes.passes.base.nodes import operator_of
from tests import harness, references

INT16 = "TOSA-1.1+INT+int16+shape"
LENGTH = ({1: torch.export.Dim("length", min=2, max=64)},)


class Of(nn.Module):
    """``function(self, x)``, with the given layers and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, x):
        return self.function(self, x)


def tokens(count, width=16, seed=0):
    """Samples of several lengths."""
    generator = torch.Generator().manual_seed(seed)
    return [(torch.randn(1, 9 + at % 4, width, generator=generator),) for at in range(count)]


def exported(module, samples, shapes=LENGTH):
    return torch.export.export(module.eval(), samples[0], dynamic_shapes=shapes)


def quantized(module, samples, shapes=LENGTH, activations=16):
    return arm_passes.quantize(
        exported(module, samples, shapes), TosaCompileSpec(INT16), samples, activations
    )


def sqnr(program, module, samples):
    return references.sqnr(*(references.run_in_turn(each, samples) for each in (program.module(), module)))


def prepared_operators(module, samples, shapes=LENGTH):
    """The operators that the recipe's rewrites leave, once they are shown to keep the float results."""
    quantizer = Target.named(INT16).quantizer(activations=16)
    prepared = prepare(Model(exported(module, samples, shapes)), quantizer, samples)
    for each in samples:
        torch.testing.assert_close(prepared(*each), module(*each), rtol=1e-4, atol=1e-4)
    return Counter(map(operator_of, prepared.graph.nodes))


def check_lowered(executor, program, samples):
    """One delegate, in which each operator computes what the quantized ``program`` does."""
    module, lowering = program.module(), harness.lower_checked(program, INT16)
    left = [each for each in lowering.cpu_targets if "_to_dim_order_copy" not in each]
    assert (len(lowering.delegates), left) == (1, []), lowering.partitioner.cpu_operators
    for each in samples:
        harness.assert_matches(executor, lowering, program, module, each, in_step=True)
    return lowering
