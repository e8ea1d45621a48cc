"""InsertDynamicPaddingPass stores symbolic pads raw in the shape that it gives to PAD."""

import torch
from common import DYNAMIC_IMAGE, assert_no_raw_symints, edge_program, run_passes
from executorch.backends.arm._passes import (
    InsertDynamicPaddingPass,
    RemoveGetItemPass,
    RewriteConvPass,
    RewriteMaxPool2dPass,
)
from executorch.exir.dialects._ops import ops

x = torch.randn(1, 3, 16, 17)

# A pool's pads reach the pass as SymInts; those of a convolution may be size nodes.
program = edge_program(torch.nn.MaxPool2d(3, stride=2, padding=1), x, DYNAMIC_IMAGE)
module = run_passes(
    program.graph_module, RemoveGetItemPass(), RewriteMaxPool2dPass(), InsertDynamicPaddingPass()
)
assert_no_raw_symints(module)

program = edge_program(torch.nn.Conv2d(3, 2, 3, stride=2, padding=1), x, DYNAMIC_IMAGE)
module = run_passes(program.graph_module, RewriteConvPass(program), InsertDynamicPaddingPass())
assert_no_raw_symints(module)
assert module.graph.find_nodes(op="call_function", target=ops.backend.tosa.PAD.default), "no PAD was inserted"
