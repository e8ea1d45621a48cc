"""What buckets cost: the time to build them, and their bytes and cycles with and without shared weights."""

import os
from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn
from torch.export import Dim, ExportedProgram

from arm_passes.buckets import BucketedProgram, compile_buckets
from arm_passes.buckets.methods import BucketLowering, Packing
from arm_passes.buckets.parts import Part
from arm_passes.buckets.program import assemble, outline_of
from arm_passes.model.exported import Model
from arm_passes.model.lower import lower
from arm_passes.model.quantize import quantize
from arm_passes.model.target import Target
from arm_passes.verification.report.console import muted


def small_cnn() -> nn.Module:
    layers = [(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU()) for a, b in ((3, 32), (32, 64), (64, 128))]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    return nn.Sequential(*(each for layer in layers for each in layer), *head)


def depthwise() -> nn.Module:
    shapes = [
        (3, 32, 3, 2, 1),
        (32, 32, 3, 1, 32),
        (32, 128, 1, 1, 1),
        (128, 128, 5, 2, 128),
        (128, 512, 1, 1, 1),
    ]
    layers = [
        (nn.Conv2d(a, b, k, stride, k // 2, groups=groups), nn.ReLU6()) for a, b, k, stride, groups in shapes
    ]
    return nn.Sequential(*(each for layer in layers for each in layer))


class ResNet18(nn.Module):
    """With random weights."""

    def __init__(self) -> None:
        from transformers import ResNetConfig, ResNetForImageClassification

        super().__init__()
        config = ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        self.network = ResNetForImageClassification(config)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image).logits


def _export(make: Callable[[], nn.Module], least: int) -> ExportedProgram:
    torch.manual_seed(0)
    side = Dim("side", min=least, max=256)
    return torch.export.export(
        make().eval(), (torch.rand(1, 3, 64, 64),), dynamic_shapes=({2: side, 3: side},)
    )


def _cycles(result: BucketedProgram) -> list[int]:
    return [each.cost.cycles or 0 for each in result.manifest.buckets]


def _each_from_the_start(
    program: ExportedProgram, spec: EthosUCompileSpec, shapes: list[tuple[int, ...]]
) -> BucketedProgram:
    """Quantized once, and then exported and lowered anew for each bucket."""
    model, target, methods = Model(program), Target.of(spec), []
    converted = quantize(model, target.quantizer(), [[torch.rand(each)] for each in shapes])
    for index, shape in enumerate(shapes):
        static = torch.export.export(converted.program.module(check_guards=False), (torch.rand(shape),))
        methods.append(lower(static, target, f"forward_{index}", {"input": shape}))
    return assemble(methods, outline_of(model, [Part(model, converted, {})], target, Packing()), Packing())


def _decomposed_once(
    program: ExportedProgram, spec: EthosUCompileSpec, shapes: list[tuple[int, ...]]
) -> BucketedProgram:
    """As ``compile_buckets`` lowers, without its checks."""
    model, target = Model(program), Target.of(spec)
    converted = quantize(model, target.quantizer(), [[torch.rand(each)] for each in shapes])
    lowering = BucketLowering(converted, target, Packing(), [{"input": each} for each in shapes])
    methods = [lowering.method(f"forward_{index}", {"input": shape}) for index, shape in enumerate(shapes)]
    return assemble(methods, outline_of(model, [Part(model, converted, {})], target, Packing()), Packing())


def _cpu_seconds() -> float:
    """With those of finished child processes, since vela runs in one."""
    return sum(os.times()[:4])


def build_time() -> None:
    """16 buckets of the small CNN for the U85."""
    shapes, results = [(1, 3, side, side) for side in range(32, 160, 8)], []
    for build in (_decomposed_once, _each_from_the_start):
        program, start = _export(small_cnn, 16), _cpu_seconds()
        with muted():
            result = build(program, EthosUCompileSpec("ethos-u85-256"), shapes)
        results.append((_cpu_seconds() - start, _cycles(result)))
    (ours, cycles), (theirs, due) = results
    most = max(a / b for a, b in zip(cycles, due, strict=True))
    print(f"16 buckets against each from the start: time {ours / theirs:.2f}, cycles at most {most:.3f}")


def _sharing(
    name: str, export: Callable[[], ExportedProgram], target: str, shapes: list[tuple[int, ...]]
) -> None:
    options: dict[str, Any] = {"calibration": "example", "trials": 0}
    with muted():
        apart, shared = (
            compile_buckets(export(), EthosUCompileSpec(target), shapes, share_weights=each, **options)
            for each in (False, True)
        )
    one = len(apart.only(next(iter(apart.methods))).pte)
    cycles = [a / b for a, b in zip(_cycles(shared), _cycles(apart), strict=True)]
    print(
        f"{name} on {target}, four buckets against one of {one:,} bytes: apart "
        f"{len(apart.pte) / one:.2f}, shared {len(shared.pte) / one:.2f}; "
        f"cycles when shared {min(cycles):.2f} to {max(cycles):.2f}",
        flush=True,
    )


def _sharing_at_sides(make: Callable[[], nn.Module], targets: list[str], sides: tuple[int, ...]) -> None:
    for target in targets:
        _sharing(make.__name__, lambda: _export(make, sides[0]), target, [(1, 3, n, n) for n in sides])


def shared_weights() -> None:
    for make in (small_cnn, depthwise):
        _sharing_at_sides(make, ["ethos-u85-256", "ethos-u65-256", "ethos-u55-128"], (32, 48, 64, 96))


def shared_resnet() -> None:
    _sharing_at_sides(ResNet18, ["ethos-u85-256", "ethos-u55-128"], (64, 96, 128, 160))


class Encoder(nn.Module):
    """One transformer layer of width 256, with learned positions."""

    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(1, 64, 256))
        self.layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x + self.positions[:, : x.shape[1]])


def shared_encoder() -> None:
    def export() -> ExportedProgram:
        torch.manual_seed(0)
        lengths = ({1: Dim("length", min=4, max=64)},)
        return torch.export.export(Encoder().eval(), (torch.randn(1, 16, 256),), dynamic_shapes=lengths)

    _sharing("Encoder", export, "ethos-u85-256", [(1, length, 256) for length in (8, 16, 32, 64)])
