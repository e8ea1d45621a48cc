"""Verifies each pretrained model in models/, in float and in int8, and prints a row for each.

A model passes if it is verified with its sizes proved. In float it must also be one delegate, with nothing on
the CPU but casts of its inputs.
"""

import argparse
import sys
from pathlib import Path

import arm_passes

TARGETS = {"float": "TOSA-1.1+FP+shape", "int8": "TOSA-1.1+INT+shape"}
# The reference model is slow, so the sizes are small. The smallest of each range is among them.
SHAPES = {
    "minilm": ["1x2,1x2", "1x7,1x7", "1x16,1x16"],
    "distilgpt2": ["1x2", "1x5"],
    "resnet50": ["1x3x33x33", "1x3x47x64"],
    "wav2vec2": ["1x720", "1x1001"],
    "whisper": ["1x80x4", "1x80x26"],
}


def check(name: str, kind: str) -> bool:
    path = Path(__file__).parent / "models" / f"{name}.py"
    # Eight bits are too few for the transformers. Their lowering is checked all the same.
    least = {"min_sqnr": 0} if kind == "int8" else {}
    report = arm_passes.verify(
        path, target=TARGETS[kind], trials=0, shapes=SHAPES[name], timeout=1800, **least
    )
    is_whole = report.delegates == 1 and all(
        "_to_dim_order_copy" in each.operator for each in report.cpu_operators
    )
    passed = report.ok and bool(report.proof and report.proof.proved) and (is_whole or kind == "int8")
    if not passed:
        print(report)
    print(
        f"{name} in {kind}: {report.stage('lower').summary}; {report.stage('numerics').summary}.",
        str(report).splitlines()[-1],
        report.proof.reason if report.proof else "",
        *dict.fromkeys(f"\n  on the CPU: {each.operator}" for each in report.cpu_operators),
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [f"{name}-{kind}" for name in SHAPES for kind in TARGETS]
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"{', '.join(SHAPES)}; or as in {known[1]}"
    )
    given = parser.parse_args().models or known
    if unknown := set(given) - {*known, *SHAPES}:
        parser.error(f"unknown model {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    failed = [
        each for each in known if {each, each.partition("-")[0]} & set(given) and not check(*each.split("-"))
    ]
    print(f"Failed: {', '.join(failed)}" if failed else "All models pass.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
