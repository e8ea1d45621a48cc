"""Folding a batch norm or a factor into a layer changes neither the results nor the user's model."""

import copy

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import ComposableQuantizer

import arm_passes
from arm_passes.passes.prepare.fold_into_layers import FoldIntoLayersPass
from tests import harness
from tests.assumptions.probe import Probe, check
from tests.corpus import IMAGE, B, T, _layers, _one
from tests.passes.checks import check_prepared, each_case

SQUARE = {"h": (6, 12), "w": (6, 12)}


def norm(channels=4, kind=nn.BatchNorm2d, **options):
    layer = kind(channels, **options)
    for each in (*layer.parameters(), *layer.buffers()):
        if each.is_floating_point():
            each.data.uniform_(0.5, 2)
    return layer


def conv(**options):
    return nn.Conv2d(3, 4, 3, **options)


def _tied(name):
    first, second = conv(), conv()
    setattr(second, name, getattr(first, name))
    return [first, second, norm()]


def _linear_and_norm():
    return [nn.Linear(8, 4), norm(4, nn.BatchNorm1d)]


def _written_before(x, layer, after):
    y = layer(x)
    y[:, 0] = 0.5
    return after(y)


class Gain(nn.Module):
    """Scales by a buffer that each call changes."""

    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.ones(1))

    def forward(self, x):
        y = x * self.gain
        self.gain.mul_(0.9)
        return y


def _image(name, function, layers):
    return _one(name, function, IMAGE, SQUARE, layers)


def _chain(name, layers, shape=IMAGE, ranges=SQUARE):
    return _layers(name, layers, shape, ranges)


SAMPLES = [
    _image(
        "two_norms",
        lambda x, c, m, n: (m(c(x)), n(c(F.avg_pool2d(x, 2, 1)))),
        lambda: [conv(), norm(), norm()],
    ),
    _chain("grouped_deconv", lambda: [nn.ConvTranspose2d(4, 6, 3, 2, groups=2), norm(6)], (1, 4, "h", "w")),
    _image("factor", lambda x, c: c(x) * 3.0, lambda: [conv()]),
]
VARIANTS = [
    _image("one_call_without_norm", lambda x, c, n: n(c(x)) + c(-x), lambda: [conv(bias=False), norm()]),
    _image("one_norm_two_layers", lambda x, c, d, n: n(c(x)) + n(d(x)), lambda: [conv(), conv(), norm()]),
    _image("tied_weight", lambda x, c, d, n: n(c(x)) + d(x), lambda: _tied("weight")),
    _image("tied_bias", lambda x, c, d, n: n(c(x)) + d(x), lambda: _tied("bias")),
    _image("tied_with_factor", lambda x, c, d, _: c(x) * 3.0 + d(x), lambda: _tied("weight")),
    _image("bias_read", lambda x, c, n: n(c(x)) + c.bias.view(4, 1, 1), lambda: [conv(), norm()]),
    _chain("changing_factor", lambda: [conv(), Gain()]),
    _chain("not_affine", lambda: [conv(bias=False), norm(affine=False)]),
    _chain("norm_of_norm", lambda: [conv(), norm(), norm()]),
    _chain("computed_weight", lambda: [weight_norm(conv()), norm()]),
    _chain("same_padding", lambda: [nn.Conv2d(3, 4, 2, padding="same"), norm()]),
    _chain("depthwise_deconv", lambda: [nn.ConvTranspose2d(3, 3, 2, 2, groups=3), norm(3)]),
    _chain(
        "deconv_1d", lambda: [nn.ConvTranspose1d(4, 4, 3, groups=2), norm(4, nn.BatchNorm1d)], (2, 4, "t"), T
    ),
    _one(
        "shared_3d",
        lambda x, c, m, n: m(c(x)) + n(c(-x)),
        (1, 2, "t", 3, 3),
        T,
        lambda: [nn.Conv3d(2, 4, 2), norm(4, nn.BatchNorm3d), norm(4, nn.BatchNorm3d)],
    ),
    _one("shared_linear", lambda x, f, n: n(f(x)) + f(-x), ("b", 8), B, _linear_and_norm),
]
NOT_FOLDED = [
    _image("read_before_norm", lambda x, c, n: n(y := c(x)) + y, lambda: [conv(), norm()]),
    _image("also_an_output", lambda x, c, n: (y := c(x), n(y)), lambda: [conv(), norm()]),
    _image(
        "one_result_two_norms",
        lambda x, c, m, n: m(y := c(x)) - n(y).relu(),
        lambda: [conv(), norm(), norm()],
    ),
    _image("written_before", _written_before, lambda: [conv(), norm()]),
    _image(
        "unbatched", lambda x, c, n: n(c(x[0, :, :5])), lambda: [nn.Conv2d(3, 3, 3), norm(3, nn.BatchNorm1d)]
    ),
    _one("linear_read_before", lambda x, f, n: n(y := f(x)) + y, ("b", 8), B, _linear_and_norm),
    _chain("linear_on_another_axis", _linear_and_norm, ("b", 4, 8), B),
]


def ours():
    return arm_passes.TOSAQuantizer(TosaCompileSpec(harness.INT8)).set_global(
        get_symmetric_quantization_config()
    )


def assert_folded_rightly(case, quantizer):
    module, inputs = case.build().eval(), case.inputs(case.example_sizes())
    original = copy.deepcopy(module)
    prepared = prepare_pt2e(harness.export(case, module).module(), quantizer)
    torch.testing.assert_close(module.state_dict(), original.state_dict(), atol=0, rtol=0)
    for _ in range(2):
        torch.testing.assert_close(prepared(*inputs), original(*inputs), atol=1e-4, rtol=1e-4)
    assert not any("batch_norm" in str(node.target) for node in prepared.graph.nodes)


@each_case(*SAMPLES, *VARIANTS, *NOT_FOLDED)
def test_the_prepared_model_is_the_float_one(case):
    assert_folded_rightly(case, ours())


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (nn.BatchNorm2d, (5, 6)),
        pytest.param(nn.BatchNorm1d, (), marks=pytest.mark.slow),
        pytest.param(nn.BatchNorm1d, (7,), marks=pytest.mark.slow),
        pytest.param(nn.BatchNorm3d, (2, 3, 4), marks=pytest.mark.slow),
    ],
)
def test_a_lone_norm_keeps_a_channel_whose_variance_is_small(executor, quick_observers, kind, sizes):
    def make():
        layer = norm(3, kind)
        layer.running_var = torch.tensor([0.01, 0.05, 40.0])
        return layer

    check(executor, Probe(lambda self, x: self.norm(x).view(-1), (8, 3, *sizes), norm=make), "int8")


def test_before_quantization(quick_observers):
    check_prepared(FoldIntoLayersPass, SAMPLES[0])


def test_within_a_composed_quantizer():
    assert_folded_rightly(SAMPLES[0], ComposableQuantizer([ours()]))


def test_stock_still_folds_for_itself():
    ours()
    quantizer = harness.STOCK.TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT"))
    quantizer.set_global(get_symmetric_quantization_config())
    program = torch.export.export(nn.Sequential(conv(), norm()).eval(), (torch.randn(1, 3, 4, 4),))
    assert "batch_norm" not in str(prepare_pt2e(program.module(), quantizer).graph)


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@each_case(*SAMPLES, NOT_FOLDED[0], NOT_FOLDED[5])
def test_lowered(executor, quick_observers, case, static):
    harness.check_delegated(executor, case, harness.INT8, static)
