"""Lowers architectures one at a time, keeps each result in build/zoo, and writes the table in docs/zoo.md."""

import argparse
import gc
import itertools
import json
import logging
import re
import subprocess
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import arm_passes
from arm_passes.running.reference import Executor
from benchmarks.forks import isolated
from benchmarks.zoo import from_transformers, from_vision
from tests import harness
from tests.sweeps import check_lowering

ROOT = Path(__file__).parents[2]
RESULTS, PAGE = ROOT / "build" / "zoo", ROOT / "docs" / "zoo.md"
ZOO = {each.name: each for each in (*from_transformers.ARCHITECTURES, *from_vision.ARCHITECTURES)}
TARGETS = {"float": harness.FLOAT, "int8": harness.INT8}
WHOLE, NOT_EXPORTED, NOT_RUN = "one delegate", "torch cannot export it", "not run"


def _beyond_input_casts(lowering: harness.Lowering) -> list[Any]:
    inputs = lowering.program.graph.find_nodes(op="placeholder")
    casts = [user for each in inputs if each.meta["val"].dtype == torch.int64 for user in each.users]
    allowed = {each.name for each in casts if "_to_dim_order_copy" in str(each.target)}
    return [each for each in lowering.partitioner.cpu_operators if each.node not in allowed]


def check(executor: Executor, name: str, target: str) -> dict[str, Any]:
    """Lowers once, and compares the TOSA with the model at the example size and both ends of the ranges."""
    case = ZOO[name]
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", arm_passes.InternalErrorWarning)
    try:
        program, module, sizes = harness.prepare(case, target, narrowed=True, least_sqnr=None)
        samples = [case.inputs(each) for each in sizes]
        lowering = check_lowering(executor, program, module, samples, target, lambda *_: None)
    except harness.NotExportable as error:
        return {"outcome": NOT_EXPORTED, "details": [repr(error.__cause__)[:500]]}
    except Exception as error:
        logging.getLogger(__name__).critical(name, exc_info=error)
        return {"outcome": "FAILS", "details": [repr(error)[:500]]}
    left, count = _beyond_input_casts(lowering), len(lowering.delegates)
    outcome = (
        WHOLE if count == 1 and not left else f"right; {count} delegates, {len(left)} operators on the CPU"
    )
    return {
        "outcome": outcome,
        "details": list({x.reason: f"{x.operator}: {x.reason}" for x in left}.values()),
    }


def _seconds(name: str, is_stock: bool) -> float | None:
    """None if stock cannot lower the architecture."""
    warnings.simplefilter("ignore")
    program, _, _ = harness.prepare(ZOO[name], harness.FLOAT, static=is_stock, narrowed=True)
    start = time.process_time()
    try:
        harness.lower(program, harness.FLOAT, harness.STOCK if is_stock else arm_passes)
    except Exception:
        if is_stock:
            return None
        raise
    return time.process_time() - start


def report_times(names: tuple[str, ...] = ("bert", "llama", "vit", "wav2vec2", "mobilenet_v3")) -> None:
    """Our dynamic lowering of these architectures, against stock's at the example size."""
    times = []
    for name in names:
        if (stock := isolated(_seconds, name, True)) is None:
            print(f"{name}: stock crashes, even at a fixed size", flush=True)
            continue
        times.append([isolated(_seconds, name, False), stock])
        print(
            f"dynamic {name}: time {times[-1][0] / times[-1][1]:.2f} of stock's {times[-1][1]:.1f} s",
            flush=True,
        )
    ours, stock = map(sum, zip(*times, strict=True))
    print(f"dynamic architectures together: time {ours / stock:.2f}")


def _commit() -> str:
    """The latest commit that changed the package, with a plus if it has been edited since."""
    commands = (["log", "-1", "--format=%h"], ["status", "--porcelain"])
    commit, edits = (
        subprocess.check_output(["git", *each, "arm_passes"], cwd=ROOT, text=True) for each in commands
    )
    return commit.strip() + ("+" if edits else "")


def _result(name: str, kind: str) -> dict[str, Any]:
    path = RESULTS / f"{name}.{kind}.json"
    return json.loads(path.read_text()) if path.exists() else {"outcome": NOT_RUN}


def table() -> str:
    lines = ["| Architecture | From | Kind | Float | Int8 |", "|---|---|---|---|---|"]
    for name, case in ZOO.items():
        cells = [_result(name, kind)["outcome"] for kind in TARGETS]
        lines.append(f"| {' | '.join([name, case.library, case.kind, *cells])} |")
    commits = {_result(name, kind).get("commit") for name in ZOO for kind in TARGETS} - {None}
    totals = [f"Measured on {', '.join(sorted(f'`{each}`' for each in commits))}, with executorch 1.6.0.", ""]
    for kind in TARGETS:
        counts = Counter(_result(name, kind)["outcome"] for name in ZOO)
        tried = len(ZOO) - counts[NOT_RUN] - counts[NOT_EXPORTED]
        totals.append(
            f"- In {kind}, {counts[WHOLE]} of the {tried} that were run and exported are one right delegate."
        )
    return "\n".join([*totals, "", *lines])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the architectures to run; by default all")
    parser.add_argument("--only", choices=TARGETS, help="run in float only, or in int8 only")
    parser.add_argument("--time", action="store_true", help="compare the lowering time with stock's instead")
    parser.add_argument(
        "--table", action="store_true", help="run nothing; write the kept results into the docs"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(ZOO):
        parser.error(f"unknown architecture {', '.join(sorted(unknown))}; choose from {', '.join(ZOO)}")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    if options.table:
        PAGE.write_text(
            re.sub(r"(?s)(?<=<!-- zoo -->\n).*(?=\n<!-- end -->)", lambda _: table(), PAGE.read_text())
        )
        return 0
    if options.time:
        report_times(tuple(options.names or ZOO))
        return 0
    RESULTS.mkdir(parents=True, exist_ok=True)
    commit, has_failed = _commit(), False
    gc.freeze()  # Otherwise each collection walks all of torch.
    gc.set_threshold(50_000, 20, 20)
    with Executor() as executor:
        for name, kind in itertools.product(
            options.names or ZOO, [options.only] if options.only else TARGETS
        ):
            result = check(executor, name, TARGETS[kind]) | {"commit": commit}
            (RESULTS / f"{name}.{kind}.json").write_text(json.dumps(result, indent=2))
            print(f"{name}, {kind}: {result['outcome']}", *result["details"], sep="\n    ", flush=True)
            has_failed |= result["outcome"] == "FAILS"
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
