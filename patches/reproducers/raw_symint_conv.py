"""RewriteConvPass stores the trailing pads of a strided convolution raw."""

import torch
from common import DYNAMIC_IMAGE, assert_no_raw_symints, edge_program, run_passes
from executorch.backends.arm._passes import RewriteConvPass

model = torch.nn.Conv2d(3, 2, kernel_size=3, stride=2, padding=1)
program = edge_program(model, torch.randn(1, 3, 16, 17), DYNAMIC_IMAGE)
assert_no_raw_symints(run_passes(program.graph_module, RewriteConvPass(program)))
