"""DecomposeLog1pPass uses its series for all negative inputs."""

import torch
from common import Model, assert_close, lower

x = torch.linspace(-0.95, 2, 24).view(4, 6)
model = Model(torch.log1p)
assert_close(lower(model, x, "TOSA-1.0+FP")(x), model(x), 1e-5)
