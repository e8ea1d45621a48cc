"""Checks each pretrained model in models/, and prints a row for each check.

float, int8: the model is verified as dynamic TOSA, with its sizes proved.
accuracy: with 8 and with 16 bits, it is compared with float on real inputs that calibration has not seen.
int16, u85: the 16-bit model is verified as dynamic TOSA, and as a bucket for the Ethos-U85.
lowered: MiniLM's accuracy is measured again, on the TOSA reference model.

Except in int8, a model must be one delegate, with nothing on the CPU but casts of its inputs.
"""

import argparse
import functools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from real_inputs import MODELS, real_inputs

import arm_passes
from arm_passes.running.compare import decibels
from arm_passes.running.reference import Executor

TARGETS = {
    "float": "TOSA-1.1+FP+shape",
    "int8": "TOSA-1.1+INT+shape",
    "int16": "TOSA-1.1+INT+int16+shape",
    "u85": "ethos-u85-256",
}
# The reference model is slow, so the sizes are small. The smallest of each range is among them.
SHAPES = {
    "minilm": ["1x2,1x2", "1x7,1x7", "1x16,1x16"],
    "distilgpt2": ["1x2", "1x5"],
    "sst2": ["1x2,1x2", "1x7,1x7"],
    "resnet50": ["1x3x33x33", "1x3x47x64"],
    "wav2vec2": ["1x720", "1x1001"],
    "whisper": ["1x80x4", "1x80x26"],
}
# What 16 bits must reach: an SQNR in dB, and for a classifier the share of top classes that are as in float.
LEAST_SQNR = {"minilm": 29, "whisper": 29, "resnet50": 40}
LEAST_SHARE = {"distilgpt2": 0.95, "sst2": 39 / 40, "resnet50": 0.9}


def path_of(name: str) -> Path:
    return Path(__file__).parent / "models" / f"{name}.py"


@functools.lru_cache(maxsize=1)
def loaded(name: str) -> tuple[torch.nn.Module, torch.export.ExportedProgram, Any, Any]:
    names = runpy.run_path(str(path_of(name)))
    module, shapes = names["ModelUnderTest"], names["ModelDynamicShapes"]
    with torch.no_grad():
        return (
            module,
            torch.export.export(module, names["ModelInputs"], dynamic_shapes=shapes),
            *real_inputs(name),
        )


@functools.lru_cache(maxsize=1)
def quantized(name: str, bits: int) -> torch.export.ExportedProgram:
    _, program, calibration, _ = loaded(name)
    return arm_passes.quantize(program, TosaCompileSpec(TARGETS["int16"]), calibration, activations=bits)


def measure(name: str, label: str, run: Callable[..., torch.Tensor]) -> bool:
    module, _, _, unseen = loaded(name)
    with torch.no_grad():
        actual, expected = ([call(*each) for each in unseen] for call in (run, module))
    sqnr = decibels(actual, expected)
    row, passed = f"{name} {label}: {sqnr:.1f} dB", sqnr >= LEAST_SQNR.get(name, 0)
    if name in LEAST_SHARE:
        same = torch.cat(
            [(a.argmax(-1) == b.argmax(-1)).flatten() for a, b in zip(actual, expected, strict=True)]
        )
        share = int(same.sum()) / len(same)
        row += f"; top class as in float for {int(same.sum())} of {len(same)} ({share:.1%})"
        passed &= share >= LEAST_SHARE[name]
    print(row, flush=True)
    return passed


def check_accuracy(name: str) -> bool:
    measure(name, "with 8 bits", quantized(name, 8).module())
    return measure(name, "with 16 bits", quantized(name, 16).module())


def check_lowered(name: str) -> bool:
    lowered = to_edge_transform_and_lower(
        quantized(name, 16),
        partitioner=[arm_passes.TOSAPartitioner(TosaCompileSpec(TARGETS["int16"]))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    ).exported_program()
    with Executor(1, 1800) as executor:
        return measure(name, "with 16 bits, lowered", lambda *inputs: executor.run(lowered, inputs)[0])


def check_verified(name: str, kind: str) -> bool:
    options: dict[str, Any] = {"buckets": SHAPES[name][-1:]} if kind == "u85" else {"shapes": SHAPES[name]}
    if kind == "int8":  # Eight bits are too few for the transformers. Their lowering is checked all the same.
        options["min_sqnr"] = 0
    elif kind != "float":
        options["converted"] = quantized(name, 16)
    if kind == "u85":
        options |= {"allow_cpu": True, "memory_mode": "Dedicated_Sram_384KB"}
    report = arm_passes.verify(path_of(name), target=TARGETS[kind], trials=0, timeout=1800, **options)
    is_whole = report.delegates == 1 and all(
        "_to_dim_order_copy" in each.operator for each in report.cpu_operators
    )
    is_proved = kind == "u85" or bool(report.proof and report.proof.proved)
    if not (passed := report.ok and is_proved and (is_whole or kind == "int8")):
        print(report)
    print(
        f"{name} in {kind}: {report.stage('lower').summary}; {report.stage('numerics').summary}.",
        str(report).splitlines()[-1],
        report.proof.reason if report.proof else "",
        *dict.fromkeys(f"\n  on the CPU: {each.operator}" for each in report.cpu_operators),
        flush=True,
    )
    return passed


def checks() -> dict[str, Callable[[], bool]]:
    found = {}
    for name in SHAPES:
        if name in MODELS:
            found[f"{name}-accuracy"] = functools.partial(check_accuracy, name)
        if name == "minilm":
            found[f"{name}-lowered"] = functools.partial(check_lowered, name)
        for kind in TARGETS if name in MODELS else ("float", "int8"):
            found[f"{name}-{kind}"] = functools.partial(check_verified, name, kind)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "words", nargs="*", metavar="WHAT", help=f"{', '.join(SHAPES)}; a check; or both, as in minilm-int16"
    )
    known = checks()
    given = set(parser.parse_args().words or known)
    if unknown := given - {word for each in known for word in (each, *each.split("-"))}:
        parser.error(f"unknown model or check {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    failed = [each for each, check in known.items() if {each, *each.split("-")} & given and not check()]
    print(f"Failed: {', '.join(failed)}" if failed else "All models pass.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
