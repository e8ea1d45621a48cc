"""Lowers each pretrained model in models/ once, and runs it at several sizes.

A model passes if it is within 1e-3 of eager, every convolution, linear and matmul is delegated, and it has
no more delegates and no more TRANSPOSEs than stock's lowering at the example size.
"""

import argparse
import logging
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))

from arm_passes.verification.runners.reference import Executor
from tests import harness

# The smallest size comes first.
SHAPES = {
    "minilm": [(1, 2), (1, 7), (1, 32)],
    "distilgpt2": [(1, 2), (1, 5), (1, 12)],
    "resnet50": [(1, 3, 33, 33), (2, 3, 47, 64), (1, 3, 97, 70)],
    "wav2vec2": [(1, 720), (1, 1001), (1, 4000)],
}
HEAVY = re.compile(r"convolution|linear|mm\.|matmul")


def inputs_like(examples: tuple[torch.Tensor, ...], shape: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    """Random floats; token ids and masks are the example's, repeated to length."""
    return tuple(
        torch.randn(shape) if each.is_floating_point() else each[:, torch.arange(shape[1]) % each.shape[1]]
        for each in examples
    )


def distance(executor: Executor, lowering: Any, module: Any, inputs: tuple[torch.Tensor, ...]) -> float:
    """The largest difference between the lowered program and ``module``."""
    with torch.no_grad():
        return float((executor.run(lowering.program, inputs)[0] - module(*inputs)).abs().max())


def check_float(executor: Executor, name: str, model: dict[str, Any]) -> bool:
    module, examples = model["ModelUnderTest"], model["ModelInputs"]
    ours = harness.lower(
        torch.export.export(module, examples, dynamic_shapes=model["ModelDynamicShapes"]), harness.FLOAT
    )
    error = max(distance(executor, ours, module, inputs_like(examples, shape)) for shape in SHAPES[name])
    static = harness.lower(torch.export.export(module, examples), harness.FLOAT, harness.STOCK)
    delegates, transposes = ([count(each) for each in (ours, static)] for count in (_delegates, _transposes))
    heavy = [target for target in ours.cpu_targets if HEAVY.search(target)]
    print(
        f"{name}: error {error:.1e}; dynamic and static: delegates {delegates}, TRANSPOSEs {transposes}, "
        f"operators on the CPU {[len(each.cpu_targets) for each in (ours, static)]}",
        *heavy,
        flush=True,
    )
    return error <= 1e-3 and not heavy and delegates[0] <= delegates[1] and transposes[0] <= transposes[1]


def _delegates(lowering: Any) -> int:
    return len(lowering.delegates)


def _transposes(lowering: Any) -> int:
    return lowering.operator_counts()["TRANSPOSE"]


def check_int8(executor: Executor, name: str, model: dict[str, Any]) -> bool:
    """Rounding adds up over 50 layers, so the yardstick is the static lowering's distance plus 3 steps."""
    examples, shapes = model["ModelInputs"], model["ModelDynamicShapes"]
    samples = [inputs_like(examples, shape) for shape in SHAPES[name]]
    program = torch.export.export(model["ModelUnderTest"], examples, dynamic_shapes=shapes)
    quantized = harness.quantize(program, harness.INT8, samples)
    program = torch.export.export(quantized, examples, dynamic_shapes=shapes)
    step = program.graph.output_node().args[0][0].args[1]
    ours = harness.lower(program, harness.INT8)
    steps = [round(distance(executor, ours, quantized, inputs) / step) for inputs in samples]
    static = harness.lower(torch.export.export(quantized, samples[1]), harness.INT8)
    static_steps = round(distance(executor, static, quantized, samples[1]) / step)
    print(
        f"{name} in int8: {steps} steps from the quantized model; static at the second size {static_steps}; "
        f"delegates {len(ours.delegates)}; on the CPU {len(ours.cpu_targets)}",
        flush=True,
    )
    return not ours.cpu_targets and steps[1] <= static_steps + 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*SHAPES, "resnet50-int8"]
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(known))
    chosen = parser.parse_args().models or known
    if unknown := set(chosen) - set(known):
        parser.error(f"unknown model {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    logging.disable(logging.WARNING)
    failed = []
    with Executor(timeout=1800) as executor:
        for entry in chosen:
            torch.manual_seed(0)
            name, _, int8 = entry.partition("-")
            model = runpy.run_path(str(Path(__file__).parent / "models" / f"{name}.py"))
            if not (check_int8 if int8 else check_float)(executor, name, model):
                failed.append(entry)
    print(f"Failed: {', '.join(failed)}" if failed else "All models pass.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
