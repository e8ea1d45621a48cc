"""The fixtures that take a program through the drop-in classes, and run its command stream."""

from unittest import mock

import pytest
import torch
from executorch.exir.pass_base import PassResult

from arm_passes import CpuFallbackWarning
from tests import streams
from tests.passes.checks import changing_on_1_6


@pytest.fixture
def mended(executor, quick_observers):
    """Checks that a ``Program`` is delegated whole and right, and that the pass had a part in it."""

    def check(graph_pass, program):
        with changing_on_1_6(graph_pass):
            return streams.check(executor, program.model(), *program[1:])

    return check


@pytest.fixture
def spared(executor, quick_observers):
    """Checks that a ``Program`` is right, and that the pass leaves it as it is, so that it costs nothing."""

    def check(graph_pass, program):
        call, changes = graph_pass.call, []

        def watched(self, graph_module) -> PassResult:
            changes.append((result := call(self, graph_module)).modified)
            return result

        with mock.patch.object(graph_pass, "call", watched):
            streams.check(executor, program.model(), *program[1:])
        assert changes and not any(changes)

    return check


@pytest.fixture
def declined(executor, quick_observers):
    """Checks that a ``Program`` is right, with an operator on the CPU for this reason."""

    def check(reason, program):
        inputs = (torch.randn(program.shape),)
        with pytest.warns(CpuFallbackWarning, match=reason):
            made = streams.build(program.model(), inputs, program.target, program.bits)
        assert any(reason in each.reason for each in made.partitioner.cpu_operators)
        streams.assert_right(executor, made, inputs)

    return check
