"""An input that only gives a shape does not become an input of an Ethos-U delegate."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec

from arm_passes.buckets import compile_buckets
from arm_passes.passes.ethos_u.unread_inputs import DetachFillsPass
from arm_passes.upstream.arm import TAG
from tests.corpus import NAMED, Two
from tests.passes.checks import check_alone


def tag_everything(graph_module):
    for node in graph_module.graph.nodes:
        node.meta[TAG] = "tag0"


def test_alone():
    check_alone(DetachFillsPass, NAMED["full_like_dtype"], before=[tag_everything])


@pytest.mark.parametrize(
    "fill", [torch.zeros_like, pytest.param(torch.ones_like, marks=pytest.mark.slow)], ids=["zeros", "ones"]
)
def test_compiled(quick_observers, fill):
    program = torch.export.export(Two(lambda x, y: fill(x) + y), (torch.randn(2, 4), torch.randn(2, 4)))
    compiled = compile_buckets(program, EthosUCompileSpec("ethos-u85-256"), [], calibration="example")
    (method,) = compiled.methods.values()
    assert (len(method.delegates), method.cpu_operators) == (1, ())
