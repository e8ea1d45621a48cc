"""ConvertFullLikeToFullPass ignores `dtype=`, so 2.5 becomes True."""

import torch
from common import Model, assert_close, assert_runs_like, edge_program, lower, run_passes
from executorch.backends.arm._passes import ConvertFullLikeToFullPass

torch.manual_seed(0)
x = torch.randn(2, 5, 4)
model = Model(lambda x: x + torch.full_like(x > 0, 2.5, dtype=torch.float32))
assert_runs_like(run_passes(edge_program(model, x).graph_module, ConvertFullLikeToFullPass()), model, x)
assert_close(lower(model, x, "TOSA-1.0+FP")(x), model(x), 1e-5)
