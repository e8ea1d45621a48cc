"""The rounding of weights, and the correction of biases."""

import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

import arm_passes
from arm_passes.model.accuracy.weights import _Window
from tests import references
from tests.accuracy.checks import INT16, Of, quantized, sqnr, tokens


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2),
        nn.Conv2d(4, 6, (2, 3), stride=(1, 2), padding=(1, 0)),
        nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2)),
        nn.Conv3d(4, 6, 2, padding=(0, 1, 2)),
    ],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_patches_are_what_a_convolution_multiplies(layer, batch):
    rank = len(layer.kernel_size)
    x = torch.randn(*batch, 4, *range(5, 5 + rank))
    patches = _Window(layer.kernel_size, layer.stride, layer.padding, layer.dilation).patches(x)[0]
    result = patches.flatten(-rank - 1) @ layer.weight.flatten(1).T + layer.bias
    torch.testing.assert_close(result.movedim(-1, -rank - 1), layer(x))


def rounded_to_nearest(layer):
    step = layer.weight.flatten(1).abs().amax(1).view(-1, *[1] * (layer.weight.dim() - 1)) / 127
    return lambda x: torch.func.functional_call(layer, {"weight": (layer.weight / step).round() * step}, x)


@pytest.mark.parametrize("inputs", ["offset", "correlated"])
@pytest.mark.parametrize("build", [lambda: nn.Linear(32, 8), lambda: nn.Conv1d(32, 8, 3, groups=2)])
def test_better_than_rounding_to_nearest(build, inputs):
    torch.manual_seed(0)
    layer, mixing = build(), torch.randn(3, 32)
    samples = [torch.randn(1, 32, 32) * 0.1 for _ in range(12)]
    samples = [x + (mixing[0] if inputs == "offset" else torch.randn(1, 32, 3) @ mixing) for x in samples]
    samples = [(x if isinstance(layer, nn.Linear) else x.mT.contiguous(),) for x in samples]
    plain = references.sqnr(*([[f(*x)] for x in samples[8:]] for f in (rounded_to_nearest(layer), layer)))
    assert sqnr(quantized(layer, samples[:8], None), layer, samples[8:]) > plain + 4


@pytest.mark.parametrize("build", [lambda: nn.Linear(16, 4), lambda: nn.ConvTranspose2d(1, 4, 1)])
def test_a_large_bias_beside_tiny_weights(build):
    layer, samples = build(), [(x[None] * 0.01,) for (x,) in tokens(1)]
    layer.weight.data *= 1e-4
    assert sqnr(quantized(layer, samples, None), layer, samples) > 60


def test_tied_weights_stay_equal():
    module = Of(lambda m, x: m.layer(m.layer(x).tanh() + 3), layer=nn.Linear(16, 16))
    program = quantized(module, tokens(4))
    first, *others = [each for each in program.state_dict.values() if each.dtype == torch.int8]
    assert all(map(first.equal, others))
    assert not any(each.is_floating_point() and each.dim() == 2 for each in program.state_dict.values())


def test_the_users_model_and_data_are_left_alone():
    def accumulating(m, x):
        m.total.add_(x.mean())
        y = x.mul_(2) + m.layer(x)
        return y + m.layer(y) + m.total

    module, samples = Of(accumulating, layer=nn.Linear(16, 16)), tokens(2)
    module.register_buffer("total", torch.zeros(1))
    program = torch.export.export(module, (samples[0][0].clone(),))
    before = references.copies([*program.state_dict.values(), *samples[0]])
    arm_passes.quantize(program, TosaCompileSpec(INT16), samples[:1], activations=16)
    assert all(map(torch.equal, before, [*program.state_dict.values(), *samples[0]]))
