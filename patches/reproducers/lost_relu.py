"""FuseQuantizedActivationPass drops a ReLU whose zero point is not the lowest int8 value."""

import torch
from common import Model, assert_same_quantized, lower, quantize

torch.manual_seed(0)
x = torch.randn(1, 3, 8, 8)
spec = "TOSA-1.0+INT"

for layer in (torch.nn.Conv2d(3, 2, 1), torch.nn.Linear(8, 8)):
    # The inputs of cat share a zero point, and x has negative values.
    model = quantize(Model(lambda x, layer: torch.cat([x, layer(x).relu()], 1), layer), x, spec)
    assert_same_quantized(lower(model, x, spec)(x), model(x))
