"""Prints the figures in docs/buckets.md: python -m tests.buckets.measure"""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn

from arm_passes.buckets import compile_buckets
from arm_passes.buckets.program import assemble
from arm_passes.model.target import Target
from arm_passes.verification.report.console import muted
from tests.buckets.checks import run_quantized, run_tosa, steps
from tests.buckets.models import CONVOLUTIONS, NETWORKS, Case

U85, U55 = EthosUCompileSpec("ethos-u85-256"), EthosUCompileSpec("ethos-u55-128")


def stack():
    layers = [(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU()) for a, b in ((3, 32), (32, 64), (64, 128))]
    return nn.Sequential(*(each for layer in layers for each in layer))


def pooled_stack():
    return nn.Sequential(*stack(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def sharing(kind, spec):
    case = Case(kind, CONVOLUTIONS.ranges, [(1, 3, side, side) for side in (32, 48, 64, 96)])
    shared = compile_buckets(case.build()[1], spec, case.shapes)
    apart = assemble(list(shared.methods.values()), Target.of(spec), share_weights=False)
    return f"{kind.__name__} on {spec.target}: {len(apart.pte):,} bytes apart, {len(shared.pte):,} shared"


def accuracy(name):
    case, rows = NETWORKS[name], []
    module, program = case.build()
    result = compile_buckets(program, U85, case.shapes, calibration=case.inputs())
    for inputs in case.inputs():
        alone = compile_buckets(torch.export.export(module, inputs), U85, [])
        actual, floats = run_tosa(result, inputs), module(*inputs)
        pairs = (actual, run_quantized(result, inputs)), (actual, floats), (run_tosa(alone, inputs), floats)
        rows.append([steps(result, *pair) for pair in pairs])
    return "{}: steps from quantized {}, from float {}, from float alone {}".format(
        name, *zip(*rows, strict=True)
    )


if __name__ == "__main__":
    with muted():
        lines = [sharing(kind, spec) for kind in (stack, pooled_stack) for spec in (U85, U55)]
        lines += map(accuracy, NETWORKS)
    print(*lines, sep="\n")
