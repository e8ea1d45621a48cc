import functools
import gc
from collections import defaultdict
from importlib import metadata

import pytest
import torch
import torch._export.utils
from torchao.quantization.pt2e import HistogramObserver

from arm_passes.running.reference import Executor
from tests.sweeps.table import write_table

torch.set_num_threads(1)
# torch looks all its operators up again for each decomposition, which is a seventh of a small test's time.
torch._export.utils._materialize_cpp_cia_ops = functools.cache(torch._export.utils._materialize_cpp_cia_ops)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each collection walks all of torch.
    gc.set_threshold(50_000, 20, 20)  # Collecting graphs as they are built is a sixth of the time.


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=8, help="how many generated programs to check")
    parser.addoption("--programs-seed", type=int, default=0, help="the number of the first generated program")
    parser.addoption("--table", action="store_true", help="write the outcomes of `make opinfo` into the docs")
    parser.addoption("--samples", type=int, default=2, help="how many of each operator's samples to check")


def pytest_collectstart():
    torch.manual_seed(0)  # For the values that a module draws as it is imported.


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same values whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def executor():
    with Executor() as shared:
        yield shared


@pytest.fixture
def quick_observers(monkeypatch):
    """Clips a thousandth at each end. torchao's search for the best clipping is 40% of a small test."""

    def clipped(self):
        shares = self.histogram.cumsum(0) / self.histogram.sum()
        first, last = torch.searchsorted(shares, torch.tensor([0.001, 0.999]))
        width = (self.max_val - self.min_val) / self.bins
        return self.min_val + width * first, self.min_val + width * (last + 1)

    monkeypatch.setattr(HistogramObserver, "_non_linear_param_search", clipped)


@pytest.fixture
def tally(record_property):
    """Counts an outcome of a sweep, for the summary."""
    return lambda outcome, detail="": record_property("tally", [outcome, detail])


def pytest_terminal_summary(terminalreporter):
    outcomes = defaultdict(list)
    for report in terminalreporter.getreports("passed"):
        for outcome, detail in (value for key, value in report.user_properties if key == "tally"):
            name, _, target = report.nodeid.partition("[")[2].rstrip("]").rpartition("-")
            outcomes[target, outcome].append(f"{name} ({detail})" if detail else name)
    if terminalreporter.config.getoption("table") and not terminalreporter.getreports("failed"):
        write_table({key: [each.partition(" (")[0] for each in names] for key, names in outcomes.items()})
    for (target, outcome), names in sorted(outcomes.items()):
        terminalreporter.write_line(f"{target:6}{len(names):5}  {outcome}")
        if terminalreporter.verbosity >= 0:
            terminalreporter.write_line(f"{'':13}{', '.join(dict.fromkeys(names))}")


@pytest.fixture
def old_vela(monkeypatch):
    version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "5.1.0" if name == "ethos-u-vela" else version(name)
    )
