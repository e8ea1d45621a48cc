"""We recognize some of torch's and torchao's frames by name. These tests fail if one is renamed or moved."""

import importlib
import inspect

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch.export import Dim
from torchao.quantization.pt2e import quantize_pt2e

import arm_passes
from arm_passes.symbolic import guards
from arm_passes.symbolic.declared import added_guards, declare_ranges, shape_env_of
from tests.corpus import One
from tests.harness import INT8


@pytest.mark.parametrize(("module", "function"), sorted(guards._SHORTCUTS))
def test_each_function_that_takes_a_shortcut_exists(module, function):
    found = inspect.unwrap(getattr(importlib.import_module(module), function))
    assert (found.__globals__["__name__"], found.__code__.co_name) == (module, function)


def test_torch_adds_no_guard_to_choose_a_convolution_kernel():
    shapes = ({2: Dim("t", min=4, max=3000)},)
    program = torch.export.export(One(torch.tanh), (torch.randn(1, 384, 8),), dynamic_shapes=shapes)
    shape_env, x = shape_env_of(program.graph_module), next(iter(program.graph.nodes)).meta["val"]
    declare_ranges(shape_env, program.range_constraints)
    guards.ignore_shortcuts(shape_env)
    with x.fake_mode:
        F.conv1d(x, torch.empty(2, 384, 3))
    assert not added_guards(shape_env)


def test_prepare_pt2e_has_its_quantizer_in_a_local_of_that_name(monkeypatch):
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(INT8)).set_global(
        get_symmetric_quantization_config()
    )
    transform, was_told = quantizer.transform_for_annotation, []

    def watched(model):
        was_told.append(quantizer.folds_are_due)
        return transform(model)

    monkeypatch.setattr(quantizer, "transform_for_annotation", watched)
    quantize_pt2e.prepare_pt2e(torch.export.export(One(torch.tanh), (torch.randn(2),)).module(), quantizer)
    assert was_told == [True], (
        "leave_folds_to no longer finds `quantizer` in the frame that folds batch norms"
    )
