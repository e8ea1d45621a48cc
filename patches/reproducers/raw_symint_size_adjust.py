"""SizeAdjustInputPass stores a raw end in the slice before a strided convolution."""

import torch
from common import DYNAMIC_IMAGE, assert_no_raw_symints, assert_runs_like, edge_program, run_passes
from executorch.backends.arm._passes import SizeAdjustInputPass

model = torch.nn.Conv2d(3, 2, kernel_size=3, stride=3)
program = edge_program(model, torch.randn(1, 3, 16, 17), DYNAMIC_IMAGE)
module = run_passes(program.graph_module, SizeAdjustInputPass())
assert_no_raw_symints(module)
for height in (9, 10, 11):
    assert_runs_like(module, model, torch.randn(1, 3, height, height + 1))
