"""A lowering leaves nothing behind in torch's and exir's caches."""

import gc
import inspect
import weakref

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from arm_passes.symbolic.declared import shape_env_of
from tests import harness


def lower():
    rows = ({0: torch.export.Dim("rows", max=8)},)
    program = torch.export.export(nn.Linear(4, 4), (torch.randn(3, 4),), dynamic_shapes=rows)
    parts = program.state_dict["weight"], shape_env_of(program.graph_module)
    return harness.lower(program, harness.FLOAT).program, [*map(weakref.ref, parts)]


def test_weights_sizes_and_code_are_freed_and_code_in_use_is_kept():
    kept, parts, sources = lower()[0], lower()[1], []
    for _ in range(2):
        gc.collect()
        lower()
        sources.append(len(torch.fx.graph_module._loader.eval_cache))
    ShapeEnv._inner_evaluate_expr.cache_clear()  # It is bounded.
    gc.collect()
    assert [each() for each in parts] == [None, None]
    assert sources[-1] < sources[0] + 100  # Each lowering generates over 200 functions.
    assert "executorch_call_delegate" in inspect.getsource(type(kept.graph_module).forward)
