"""Model files and planted faults that the verification tests share."""

import textwrap
from importlib import metadata
from pathlib import Path

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn
from torch.export import Dim

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "strided_conv.py"
INT8 = "TOSA-1.1+INT+shape"
RELEASE = tuple(map(int, metadata.version("executorch").split(".")[:2]))
LENGTH = ({1: Dim("length", min=4, max=24)},)

SIMPLE = """\
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return x + x

ModelUnderTest = Net().eval()
ModelInputs = (torch.randn(2, 9, 4),)
ModelDynamicShapes = ({1: torch.export.Dim("length", min=4, max=24)},)
"""


def write(path: Path, text: str = SIMPLE) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return str(path)


class Gate(nn.Module):
    def forward(self, x):
        gate = torch.sigmoid(x)
        return gate + x


def sigmoids(module):
    return module.graph.find_nodes(op="call_function", target=ops.edge.aten.sigmoid.default)


class Planted(ExportPass):
    def call(self, graph_module):
        for node in sigmoids(graph_module):
            self.spoil(node)
        graph_module.recompile()
        return PassResult(graph_module, True)


class WrongOperatorPass(Planted):
    def spoil(self, node):
        node.target = ops.edge.aten.tanh.default


class CrashingPass(Planted):
    def spoil(self, node):
        raise KeyError("no rule for sigmoid")


class GuardingPass(Planted):
    def spoil(self, node):
        if node.meta["val"].shape[1] < 15:
            node.meta["short"] = True


class RawSymIntPass(Planted):
    def spoil(self, node):
        with node.graph.inserting_before(node):
            view = node.graph.call_function(ops.edge.aten.view_copy.default)
        view.args = (node.args[0], list(node.meta["val"].shape))
        view.meta = dict(node.args[0].meta, stack_trace=node.meta["stack_trace"])
        node.args = (view,)
