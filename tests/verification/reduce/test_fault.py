"""The reduced reproducer, from ``verify`` to its replay."""

import itertools
from pathlib import Path

import pytest
import torch

import arm_passes
from arm_passes.verification.reduce import reducer
from tests.verification.models import INT8, write

# Only a sigmoid that reads a tanh is lowered wrongly, so that two operators must be left.
MODEL = """\
import torch
from executorch.backends.arm import _passes as stock
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_before
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult

class PlantedPass(ExportPass):
    def call(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=ops.edge.aten.sigmoid.default):
            source = node.args[0]
            while "quantize" in str(source.target) and source.op == "call_function":
                source = source.args[0]
            if source.target == ops.edge.aten.tanh.default:
                node.target = ops.edge.aten.sin.default
        graph_module.recompile()
        return PassResult(graph_module, True)

register_pass_insertions_before(stock.FoldAndAnnotateQParamsPass, [PlantedPass()])

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        y = self.first(x).sigmoid()
        y = (y + x).tanh()
        y = y.sigmoid()
        return self.second(y) * 2.0

ModelUnderTest = Net().eval()
ModelInputs = (torch.randn(1, 5, 4),)
ModelDynamicShapes = ({1: torch.export.Dim("length", min=4, max=6)},)
"""


def verify(tmp_path, **options):
    report = arm_passes.verify(write(tmp_path / "net.py", MODEL), reproducers=tmp_path, trials=1, **options)
    assert report.faults[0].blame.pass_name == "PlantedPass", report
    return report, Path(report.reproducer, "reduced")


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="float"),
        pytest.param({"target": INT8}, id="int8", marks=pytest.mark.sweep),
        pytest.param({"target": "ethos-u85-256", "buckets": "1x4x4"}, id="bucket", marks=pytest.mark.slow),
    ],
)
def test_it_has_the_two_operators_and_no_weight(tmp_path, options):
    report, reduced = verify(tmp_path, reduce_seconds=600, **options)
    assert f"{reduced} has the same fault in 2 of the 7 operators." in report.notes
    program = torch.export.load(reduced / "program.pt2")
    operators = [str(each.target) for each in program.graph.nodes if str(each.target).startswith("aten")]
    assert operators == ["aten.tanh.default", "aten.sigmoid.default"] and not program.state_dict
    assert "y = y.sigmoid()" in (reduced / "program.txt").read_text()
    assert torch.export.load(reduced.parent / "program.pt2").state_dict
    assert arm_passes.verify(reduced).faults[0].blame.pass_name == "PlantedPass"


def test_it_stops_when_the_time_is_up(tmp_path, monkeypatch):
    seconds = itertools.count()  # Each look at the clock takes a second, so the first try is cut short.
    monkeypatch.setattr(reducer, "time", type("Clock", (), {"monotonic": lambda: next(seconds)}))
    report, reduced = verify(tmp_path, reduce_seconds=20)
    assert "No smaller program that fails was found within --reduce-seconds 20." in report.notes
    assert next(seconds) == 21 and not reduced.exists()
