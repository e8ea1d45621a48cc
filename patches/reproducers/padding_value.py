"""InsertDynamicPaddingPass pads with 0, which is wrong in int8 and in a max pool."""

import torch
from common import DYNAMIC_IMAGE, assert_same_quantized, edge_program, lower, quantize, run_passes
from executorch.backends.arm._passes import InsertDynamicPaddingPass, RemoveGetItemPass, RewriteMaxPool2dPass
from executorch.exir.dialects._ops import ops

torch.manual_seed(0)

# Positive inputs put the zero point at -128, as far from 0 as it gets.
x = torch.rand(1, 3, 16, 17)
spec = "TOSA-1.1+INT+shape"
model = quantize(torch.nn.Conv2d(3, 8, kernel_size=5, stride=2, padding=2), x, spec, DYNAMIC_IMAGE)
lowered = lower(model, x, spec, DYNAMIC_IMAGE)
for sample in (x, x[:, :, :9, :10]):
    assert_same_quantized(lowered(sample), model(sample))

# Dynamic pools do not lower end to end yet, so give the pass one whose pads are size nodes.
program = edge_program(torch.nn.MaxPool2d(3, stride=2, padding=1), x, DYNAMIC_IMAGE)
module = run_passes(program.graph_module, RemoveGetItemPass(), RewriteMaxPool2dPass())
(pool,) = module.graph.find_nodes(op="call_function", target=ops.backend.tosa.MAX_POOL2D.default)
with module.graph.inserting_before(pool):
    pool.update_arg(3, module.graph.materialize_symints(pool.args[3]))
module = run_passes(module, InsertDynamicPaddingPass())
(pad,) = module.graph.find_nodes(op="call_function", target=ops.backend.tosa.PAD.default)
assert pad.kwargs["value"] == float("-inf"), f"a max pool is padded with {pad.kwargs['value']}"
