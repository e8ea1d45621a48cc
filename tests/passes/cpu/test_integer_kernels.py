"""Integer operators on the CPU give torch's results with ExecuTorch's own kernels."""

import pytest
import torch
from executorch.runtime import Runtime

from arm_passes.passes.cpu.integer_kernels import RespellForIntegerKernelsPass
from tests import harness
from tests.assumptions.probe import Probe
from tests.passes.checks import changing


@pytest.mark.parametrize(
    "function",
    [lambda i: (i % 3, i % -3, 2**40 % i, i % i.flip(0)), lambda i: (i >> 3, i << 2)],
    ids=["remainders", "shifts"],
)
def test_on_the_runtime(function):
    probe = Probe(function, torch.tensor([-(2**60) - 1, -7, -6, 1, 100, 2**60 + 1]))
    with changing(RespellForIntegerKernelsPass):
        lowering = harness.lower(torch.export.export(probe, probe.inputs), harness.FLOAT)
    program = Runtime.get().load_program(lowering.manager.to_executorch().buffer)
    actual = program.load_method("forward").execute(probe.inputs)
    torch.testing.assert_close(tuple(actual), probe(*probe.inputs))
