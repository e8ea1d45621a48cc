"""Runs the operator tests that ship with ExecuTorch through stock's partitioner and ours, and compares.

Exits 1 if a program passes on stock and fails on ours. Each test's programs are collected, lowered by both,
and run on the TOSA reference model with the suite's own tolerances.
"""

import argparse
import contextlib
import importlib
import logging
import pkgutil
import re
import sys
import unittest
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.test.suite import operators
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.running.reference import Executor

ATOL, RTOL = 1e-1, 4e-2


def suite_programs(pattern: str) -> Iterator[tuple[str, torch.nn.Module, tuple[Any, ...]]]:
    """Each model and its inputs, as the suite's tests hand them to their runner."""
    collected: list[tuple[torch.nn.Module, Any]] = []
    runner = SimpleNamespace(
        _flow=SimpleNamespace(quantize=False),
        lower_and_run_model=lambda model, inputs, **_: collected.append((model, inputs)),
    )
    for entry in pkgutil.iter_modules(operators.__path__):
        module = importlib.import_module(f"{operators.__name__}.{entry.name}")
        for name, test in vars(module).items():
            if not (name.startswith("test") and callable(test) and re.search(pattern, name)):
                continue
            torch.manual_seed(0)
            collected.clear()
            with contextlib.suppress(unittest.SkipTest):  # The suite's own exclusions.
                test(runner, *[torch.float32] * (test.__code__.co_argcount - 1))
            for index, (model, inputs) in enumerate(collected):
                yield f"{name}[{index}]", model.eval(), tuple(inputs)


def prepare(model: torch.nn.Module, inputs: tuple[Any, ...], target: str) -> torch.export.ExportedProgram:
    """The program that both sides lower. Our quantizer leaves a static model to stock's."""
    program = torch.export.export(model, inputs)
    if "INT" not in target:
        return program
    quantizer = TOSAQuantizer(TosaCompileSpec(target)).set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    prepared(*inputs)
    return torch.export.export(convert_pt2e(prepared), inputs)


def outcome(
    executor: Executor, partitioner: Any, program: Any, inputs: Any
) -> tuple[bool, list[bytes] | None]:
    """Whether the program passes, and its delegates' TOSA if it lowers."""
    tosa = None
    try:
        config = EdgeCompileConfig(_check_ir_validity=False)
        lowered = to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config)
        modules = lowered.exported_program().graph_module.modules()
        tosa = [bytes(each.processed_bytes) for each in modules if hasattr(each, "processed_bytes")]
        expected = pytree.tree_leaves(
            program.module()(*pytree.tree_map_only(torch.Tensor, torch.clone, inputs))
        )
        actual = executor.run(lowered.exported_program(), pytree.tree_leaves(inputs))
        torch.testing.assert_close(actual, expected, atol=ATOL, rtol=RTOL, equal_nan=True, check_dtype=False)
    except Exception:
        return False, tosa
    return True, tosa


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="TOSA-1.0+FP")
    parser.add_argument("--only", default="", help="a regular expression for the tests' names")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth program")
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    tally: Counter[str] = Counter()
    with Executor() as executor:
        for index, (name, model, inputs) in enumerate(suite_programs(options.only)):
            if index % options.every:
                continue
            try:
                program = prepare(model, inputs, options.target)
            except Exception:
                tally["torch cannot export or quantize"] += 1
                continue
            (stock, stock_tosa), (ours, our_tosa) = (
                outcome(executor, cls(TosaCompileSpec(options.target)), program, inputs)
                for cls in (TOSAPartitioner, arm_passes.TOSAPartitioner)
            )
            verdict = ("both fail", "only ours passes", "ONLY STOCK PASSES", "both pass")[2 * stock + ours]
            if stock and ours:
                verdict += ", same TOSA" if stock_tosa == our_tosa else ", different TOSA"
            tally[verdict] += 1
            if verdict != "both pass, same TOSA":
                print(f"{name}: {verdict}", flush=True)
    print(*(f"{count:5} {verdict}" for verdict, count in tally.most_common()), sep="\n")
    return 1 if tally["ONLY STOCK PASSES"] else 0


if __name__ == "__main__":
    sys.exit(main())
