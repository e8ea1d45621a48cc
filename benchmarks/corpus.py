"""Stock against ours on the corpus: results, TRANSPOSE counts and lowering time."""

import argparse
import logging
import re
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

import arm_passes
from arm_passes.model.errors import ExecutionError
from arm_passes.running.reference import Executor
from tests import corpus, harness


@dataclass
class Result:
    """``status`` is ok, partial, cpu, wrong or crash."""

    status: str
    seconds: float = 0.0
    transposes: int | None = None


def measure(executor: Executor, case: corpus.Case, target: str, classes: Any, static: bool = False) -> Result:
    """Lowers one case once, and runs it at each of its trial sizes."""
    try:
        with warnings.catch_warnings(record=True):
            program, module, sizes = harness.prepare(case, target, classes, static)
            start = time.process_time()
            lowering = harness.lower(program, target, classes)
    except Exception:
        return Result("crash")
    result = Result("ok", time.process_time() - start, lowering.operator_counts()["TRANSPOSE"])
    try:
        for each in [] if static else sizes:
            harness.assert_matches(executor, lowering, program, module, case.inputs(each))
    except AssertionError:
        result.status = "wrong"
    except (ExecutionError, RuntimeError):
        result.status = "crash"
    else:
        result.status = "cpu" if not lowering.delegates else "partial" if lowering.cpu_targets else "ok"
    return result


def report(only: str = "") -> None:
    """Prints a row for each case, then the totals."""
    cases = [case for case in corpus.CASES if re.search(only, case.name)]
    with Executor() as executor:
        for classes in (arm_passes, harness.STOCK):  # Neither side pays for torch's first-use caches.
            measure(executor, corpus.OPS[0], harness.INT8, classes, static=True)
        for target in (harness.FLOAT, harness.INT8):
            rows = []
            for index, case in enumerate(cases):
                # Whichever goes second finds sympy's caches warm, so they take turns.
                order = (harness.STOCK, arm_passes)[:: 1 if index % 2 else -1]
                results = {
                    classes is arm_passes: measure(executor, case, target, classes) for classes in order
                }
                stock, ours = results[False], results[True]
                static = measure(executor, case, target, harness.STOCK, static=True)
                rows.append((stock, ours, static))
                print(
                    f"{target:20}{case.name:28}stock {stock.status:9}ours {ours.status:9}"
                    f"TRANSPOSE {ours.transposes}, static {static.transposes}",
                    flush=True,
                )
            _totals(target, rows)


def _totals(target: str, rows: list[tuple[Result, Result, Result]]) -> None:
    for name, column in (("stock", 0), ("ours", 1)):
        print(f"{target} {name}: {dict(Counter(row[column].status for row in rows))}")
    pairs = [(ours.transposes, static.transposes) for _, ours, static in rows]
    lean = [ours <= static for ours, static in pairs if ours is not None and static is not None]
    print(f"{target}: no more TRANSPOSEs than stock's static lowering in {sum(lean)} of {len(lean)}")
    if both := [(stock.seconds, ours.seconds) for stock, ours, _ in rows if stock.status == "ok"]:
        ratio = sum(ours for _, ours in both) / sum(stock for stock, _ in both)
        print(
            f"{target}: CPU time, ours / stock, on the {len(both)} that stock gets right: {ratio:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the cases' names")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    report(parser.parse_args().only)
