"""Training with ``prepare_qat_pt2e``, against the same training of the float model."""

import copy

import pytest
import torch
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.export import Dim
from torch.nn import BatchNorm2d, Conv2d, Sequential
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import arm_passes
from tests import harness, references

BATCH = ({0: Dim("batch", min=2, max=16)},)
IMAGE, SEQUENCE, VECTOR = (4, 5, 5), (4, 6), (4,)


class Net(nn.Module):
    """Each part is a module, or the shape of a parameter."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(torch.randn(part)))

    def forward(self, x):
        return self.function(self, x)


def block(**options):
    norm = BatchNorm2d(4, **options)
    nn.init.zeros_(norm.weight[:1])  # As at the end of a residual block.
    return Sequential(Conv2d(4, 4, 3, padding=1, bias=False), norm, nn.ReLU(inplace=True))


def prepare(model, shape):
    program = torch.export.export(model, (torch.randn(8, *shape),), dynamic_shapes=BATCH)
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(harness.INT8))
    return prepare_qat_pt2e(
        program.module(), quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    )


def train(model, shape, steps, rate=0.02):
    generator, optimizer = torch.Generator().manual_seed(1), torch.optim.SGD(model.parameters(), lr=rate)
    for step in range(steps):
        y = model(torch.randn(8 + step % 3, *shape, generator=generator) + 0.3)
        optimizer.zero_grad()
        (y - torch.randn(y.shape, generator=generator) - 1).square().mean().backward()
        optimizer.step()


def assert_same_state(model, reference):
    due = {name: each for name, each in reference.state_dict().items() if "num_batches" not in name}
    torch.testing.assert_close({name: model.state_dict()[name] for name in due}, due)


def assert_ships(executor, converted, model, x):
    """The converted model is near the float one, and one delegate computes it."""
    assert references.sqnr([[converted(x)]], [[model.eval()(x)]]) > 20
    program = torch.export.export(converted, (x,), dynamic_shapes=BATCH)
    lowering = harness.lower(program, harness.INT8)
    assert (len(lowering.delegates), lowering.cpu_targets) == (1, [])
    harness.assert_matches(executor, lowering, program, converted, (x[:3],))


def assert_learns_as_in_float(build, shape):
    """With the rounding turned off, each parameter and running statistic gets the float model's value."""
    torch.manual_seed(0)
    reference = copy.deepcopy(model := build())
    prepared = prepare(model, shape).apply(pt2e.disable_fake_quant)
    assert set(prepared.parameters()) == set(model.parameters())
    for each in (prepared, reference):
        train(each, shape, 3)
    assert_same_state(model, reference)


def assert_learns_and_ships(executor, build, shape):
    torch.manual_seed(0)
    train(model := build(), shape, 30)
    model.zero_grad()
    train(prepared := prepare(model, shape), shape, 10, rate=0.005)
    assert all(each.grad is not None and each.grad.any() for each in model.parameters())
    assert_ships(executor, convert_pt2e(prepared), model, 0.7 * torch.randn(5, *shape) + 0.3)


def slow(*names):
    return [pytest.param(each, marks=pytest.mark.slow) for each in names]
