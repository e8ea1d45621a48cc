"""ConvertFullLikeToFullPass stores a dynamic size raw in the arguments of `full`."""

import torch
from common import DYNAMIC_SEQUENCE, Model, assert_no_raw_symints, assert_runs_like, edge_program, run_passes
from executorch.backends.arm._passes import ConvertFullLikeToFullPass

model = Model(lambda x: x + torch.full_like(x, 2.5))
program = edge_program(model, torch.randn(2, 5, 4), DYNAMIC_SEQUENCE)
module = run_passes(program.graph_module, ConvertFullLikeToFullPass())
assert_no_raw_symints(module)
assert_runs_like(module, model, torch.randn(2, 7, 4))
