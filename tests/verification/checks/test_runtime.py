"""What only ExecuTorch's own runtime shows."""

import pytest
import torch
from torch.export import Dim

import arm_passes
from arm_passes.verification.stages import lowering
from tests.corpus import One

X = (torch.linspace(-2, 2, 20).view(5, 4),)


def verify(function, most=9, **options):
    shapes = ({0: Dim("length", min=2, max=most)},)
    return arm_passes.verify(One(function).eval(), X, dynamic_shapes=shapes, trials=2, **options)


def test_kernels_and_delegates_in_turn():
    report = verify(lambda x: (x.tanh().topk(2)[0] * x.shape[0]).sigmoid())
    assert report.ok and report.delegates == 2 and report.stage("runtime").status == "passed", report


def test_an_operator_without_a_kernel_is_a_fault():
    (fault,) = verify(lambda x: x.tanh().sort()[0]).faults
    assert fault.stage == "runtime" and "no kernel for aten::sort" in fault.message


def test_a_dimension_without_a_maximum_is_a_fault():
    report = verify(torch.tanh, most=None)
    (fault,) = report.faults
    assert fault.stage == "runtime" and "no maximum is declared for length" in fault.message
    assert "Values were run up to x:20x4 only" in str(report)


@pytest.mark.slow
def test_an_axis_that_no_file_can_hold_is_named_as_the_cause():
    (fault,) = verify(lambda x: x.tanh().flatten(), most=2**29, max_elements=256).faults
    assert fault.stage == "to-executorch" and "can reach 2,147,483,648 elements" in fault.message
    within_the_delegate = verify(lambda x: x.tanh().flatten().amax(0, True), most=2**29, max_elements=256)
    assert within_the_delegate.stage("to-executorch").status == "passed"


def test_memory_that_no_file_can_plan_is_named_as_the_cause():
    (fault,) = verify(lambda x: x[:, None, None] + x[:, None] + x, most=2**21, max_elements=32).faults
    assert fault.stage == "to-executorch" and "bytes. A .pte holds at most" in fault.message


def test_a_wrong_instruction_in_the_file_is_found(monkeypatch):
    serialize = lowering.serialize

    def with_smallest_values(methods):
        (topk,) = (each for each in methods["forward"].graph.nodes if "topk" in str(each.target))
        topk.args = (*topk.args[:2], -1, False)
        return serialize(methods)

    monkeypatch.setattr(lowering, "serialize", with_smallest_values)
    (fault,) = verify(lambda x: x.tanh().topk(2)[0].sigmoid()).faults
    assert fault.stage == "runtime" and "input 0 of a delegate" in fault.message
