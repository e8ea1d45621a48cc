"""Ours beside stock, as ratios of CPU time and peak memory. Name sections to run only those."""

import argparse
import gc
import hashlib
import logging
import resource
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

import arm_passes
from arm_passes.symbolic import materialize_symints
from benchmarks import accuracy, buckets, corpus, tiny, workarounds
from benchmarks.forks import isolated
from benchmarks.zoo import run as zoo
from tests import harness
from tests.symbolic.graphs import Symbols

EXAMPLES = Path(__file__).parent.parent / "examples"


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float
    digest: str
    operators: int


def _cost(program: torch.export.ExportedProgram, stock: bool) -> Cost:
    start = time.process_time()
    lowering = harness.lower(program, harness.FLOAT, harness.STOCK if stock else arm_passes)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    digest = hashlib.sha256(b"".join(lowering.tosa)).hexdigest()
    return Cost(seconds, peak, digest, lowering.operator_counts().total())


def _model_cost(name: str, stock: bool) -> Cost:
    model = runpy.run_path(str(EXAMPLES / "models" / f"{name}.py"))
    return _cost(torch.export.export(model["ModelUnderTest"], model["ModelInputs"]), stock)


def static_models() -> None:
    """``to_edge_transform_and_lower`` on MiniLM and ResNet-50 at one size."""
    rows = {
        name: [isolated(_model_cost, name, stock) for stock in (False, True)]
        for name in ("minilm", "resnet50")
    }
    for name, (ours, stock) in rows.items():
        print(
            f"static {name}: time {ours.seconds / stock.seconds:.2f} of stock's {stock.seconds:.0f} s, "
            f"peak memory {ours.peak_megabytes / stock.peak_megabytes:.2f}, {ours.operators} operators, "
            f"{'the same' if ours.digest == stock.digest else 'DIFFERENT'} bytes"
        )
    ours_total, stock_total = (sum(pair[side].seconds for pair in rows.values()) for side in (0, 1))
    print(f"static models together: time {ours_total / stock_total:.2f}")


def _stack_cost(layers: int) -> Cost:
    blocks = [each for _ in range(layers) for each in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]
    sizes = ({2: torch.export.Dim("h", min=8, max=64), 3: torch.export.Dim("w", min=8, max=64)},)
    return _cost(
        torch.export.export(nn.Sequential(*blocks), (torch.randn(1, 4, 16, 20),), dynamic_shapes=sizes), False
    )


def depth() -> None:
    """A dynamic stack of convolutions, and one ten times as deep."""
    shallow, deep = (isolated(_stack_cost, layers).seconds for layers in (20, 200))
    print(f"200 layers against 20: time {deep / shallow:.1f}")


def _materialization_seconds(count: int, use_torch: bool) -> float:
    symbols = Symbols()
    graph = symbols.graph([symbols.s, symbols.t])
    with graph.inserting_before(graph.output_node()):
        nodes = [
            graph.call_function(torch.ops.aten.neg.default, (next(iter(graph.nodes)),)) for _ in range(count)
        ]
    value, start = symbols.s * symbols.t, time.process_time()
    for node in nodes:
        with graph.inserting_before(node):
            graph.materialize_symints([value]) if use_torch else materialize_symints(graph, [value])
    return time.process_time() - start


def materialization() -> None:
    """One call for each node of a graph."""
    few, many, theirs = (
        _materialization_seconds(*args) for args in ((1000, False), (10_000, False), (10_000, True))
    )
    print(f"10,000 calls: {theirs / many:.0f} times faster than torch's; {many / few:.1f} times our 1,000")


def workers() -> None:
    """The wall time of running 20 sizes after lowering. Needs two idle cores."""
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 1, 1)).eval()
    sizes = ({2: torch.export.Dim("h", min=64, max=160), 3: torch.export.Dim("w", min=64, max=160)},)
    reports = [
        arm_passes.verify(model, (torch.randn(1, 3, 96, 96),), dynamic_shapes=sizes, trials=20, jobs=jobs)
        for jobs in (1, 2)
    ]
    one, two = (report.stage("numerics").seconds for report in reports)
    print(f"20 sizes, two workers against one: wall time {two / one:.2f} ({two:.1f} s / {one:.1f} s)")


class _Failing(nn.Module):
    """Each step passes Arm's support checks and fails in a pass, at a shape of its own."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.count):
            x = torch.cat([x, x[:, :1]], 1).tanh()
            x = torch.where(torch.logical_not(x), x, -x)
        return x


def _failures_seconds(count: int) -> float:
    length = ({0: torch.export.Dim("length", min=2, max=16)},)
    return _cost(
        torch.export.export(_Failing(count), (torch.randn(5, 2),), dynamic_shapes=length), False
    ).seconds


def failures() -> None:
    """Finding the operators that cannot be lowered, in one partition."""
    _failures_seconds(1)
    seconds = {count: isolated(_failures_seconds, count) for count in (4, 8, 16, 32, 64)}
    each = ", ".join(f"{count}: {time / count / (seconds[4] / 4):.2f}" for count, time in seconds.items())
    print(f"time for each operator that fails, against that with 4 of them. {each}")


def memory() -> None:
    """100 lowerings of a small dynamic model in one process."""
    sizes, resident = ({2: torch.export.Dim("h", min=8, max=64)},), []
    gc.freeze()  # Otherwise each collection walks all of torch.
    for _ in range(100):
        model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU())
        harness.lower(
            torch.export.export(model, (torch.randn(1, 3, 16, 9),), dynamic_shapes=sizes), harness.FLOAT
        )
        gc.collect()
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20)
    growth = [resident[at + 24] - resident[max(at - 1, 0)] for at in range(0, 100, 25)]
    print(
        "growth in each 25 lowerings: "
        + ", ".join(f"{each:.1f}" for each in growth)
        + f" MB, of {resident[0]:.0f}"
    )


SECTIONS: dict[str, Callable[[], None]] = {
    "models": static_models,
    "zoo": zoo.report_times,
    "depth": depth,
    "materialization": materialization,
    "workers": workers,
    "corpus": corpus.report,
    "failures": failures,
    "memory": memory,
    "activations": accuracy.cost_of_16_bits,
    "buckets": buckets.build_time,
    "sharing": buckets.shared_weights,
    "sharing-resnet": buckets.shared_resnet,
    "sharing-encoder": buckets.shared_encoder,
    "tiny": tiny.report,
    "workarounds": workarounds.report,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"unknown section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    for section in chosen:
        SECTIONS[section]()
