"""The four networks of MLPerf Tiny, with random weights, on an Ethos-U55: ours beside stock's."""

import itertools
from collections.abc import Callable

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn

from arm_passes.buckets import compile_buckets
from arm_passes.buckets.ports import with_integer_ports
from arm_passes.model.exported import Model
from arm_passes.model.lower import lower
from arm_passes.model.quantize import quantize
from arm_passes.model.target import Target
from arm_passes.upstream.pte import serialize
from arm_passes.verification.report.console import muted

TARGET = "ethos-u55-128"


def _convolution(given: int, made: int, *window: int | tuple[int, int], groups: int = 1) -> list[nn.Module]:
    """``window`` is the kernel, the stride and the padding."""
    return [nn.Conv2d(given, made, *window, groups=groups), nn.BatchNorm2d(made), nn.ReLU()]  # type: ignore[arg-type, misc]


def _separable(given: int, made: int, stride: int = 1) -> list[nn.Module]:
    return [*_convolution(given, given, 3, stride, 1, groups=given), *_convolution(given, made, 1)]


def _head(window: int | tuple[int, int], features: int, classes: int) -> list[nn.Module]:
    return [nn.AvgPool2d(window), nn.Flatten(), nn.Linear(features, classes), nn.Softmax(1)]


def ds_cnn() -> nn.Module:
    blocks = [layer for _ in range(4) for layer in _separable(64, 64)]
    return nn.Sequential(*_convolution(1, 64, (10, 4), 2, (5, 1)), *blocks, *_head((25, 5), 64, 12))


class Residual(nn.Module):
    def __init__(self, given: int, made: int, stride: int) -> None:
        super().__init__()
        second = nn.Conv2d(made, made, 3, 1, 1), nn.BatchNorm2d(made)
        self.body = nn.Sequential(*_convolution(given, made, 3, stride, 1), *second)
        self.skip = nn.Conv2d(given, made, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet_8() -> nn.Module:
    blocks = Residual(16, 16, 1), Residual(16, 32, 2), Residual(32, 64, 2)
    return nn.Sequential(*_convolution(3, 16, 3, 1, 1), *blocks, *_head(8, 64, 10))


def mobilenet_v1() -> nn.Module:
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    strides = [1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1]
    blocks = [layer for each in zip(widths, widths[1:], strides, strict=False) for layer in _separable(*each)]
    return nn.Sequential(*_convolution(3, 8, 3, 2, 1), *blocks, *_head(3, 256, 2))


def autoencoder() -> nn.Module:
    widths = [640, *[128] * 4, 8, *[128] * 4]
    pairs = itertools.pairwise(widths)
    layers = [layer for a, b in pairs for layer in (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(128, 640))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "DS-CNN": (ds_cnn, (1, 1, 49, 10)),
    "ResNet-8": (resnet_8, (1, 3, 32, 32)),
    "MobileNetV1-0.25": (mobilenet_v1, (1, 3, 96, 96)),
    "Autoencoder": (autoencoder, (1, 640)),
}


def _stock(model: nn.Module, samples: list[torch.Tensor]) -> tuple[str, int]:
    """Stock's figures, and how many operators it leaves on the CPU."""
    target = Target.of(EthosUCompileSpec(TARGET), stock=True)
    exported = Model(torch.export.export(model, (samples[0],)))
    converted = quantize(exported, target.quantizer(), [[each] for each in samples])
    method = lower(with_integer_ports(converted.program), target)
    compiled = method.delegates.values()
    scratch, cycles = max(c.scratch_bytes or 0 for c in compiled), sum(c.cycles or 0 for c in compiled)
    flash = len(serialize({"forward": method.lowered}).buffer)
    return f"flash {flash:,}, scratch {scratch:,}, cycles {cycles:,}", len(method.cpu_operators)


def report() -> None:
    """Vela's cycles leave out the CPU, so stock also gets each network respelled until it takes all of it."""
    for name, (make, shape) in NETWORKS.items():
        torch.manual_seed(0)
        model, samples = make().eval(), [torch.randn(shape) for _ in range(4)]
        with muted():
            spec = EthosUCompileSpec(TARGET)
            ours = compile_buckets(model, spec, [], args=(samples[0],), calibration=samples, integer_io=True)
            stock, on_the_cpu = _stock(model, samples)
        cost, kernels = ours.manifest.buckets[0].cost, len(ours.manifest.kernels or ())
        figures = f"flash {len(ours.pte):,}, scratch {cost.scratch_bytes:,}, cycles {cost.cycles:,}"
        print(f"{name}\n  ours:  {figures}; {kernels} CPU kernels\n  stock: {stock}; {on_the_cpu} on the CPU")
        if on_the_cpu:
            for pool in (each for each in model.modules() if isinstance(each, nn.AvgPool2d)):
                pool.stride = 1
            with muted():
                stock, on_the_cpu = _stock(model, samples)
            print(f"  stock, with stride=1 in the pool: {stock}; {on_the_cpu} on the CPU", flush=True)
