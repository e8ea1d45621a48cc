"""DecomposeLinearPass stores dynamic sizes raw in the arguments of its views."""

import torch
from common import DYNAMIC_SEQUENCE, assert_no_raw_symints, assert_runs_like, edge_program, run_passes
from executorch.backends.arm._passes import DecomposeLinearPass

model = torch.nn.Linear(4, 3)
program = edge_program(model, torch.randn(2, 5, 4), DYNAMIC_SEQUENCE)
module = run_passes(program.graph_module, DecomposeLinearPass())
assert_no_raw_symints(module)
assert_runs_like(module, model, torch.randn(2, 7, 4))
