"""DecomposeLogitPass clamps between bounds that cross when eps is above 0.5."""

import torch
from common import Model, assert_close, lower

x = torch.linspace(0.05, 0.95, 24).view(4, 6)
model = Model(lambda x: x.logit(0.7))
try:
    actual = lower(model, x, "TOSA-1.0+FP")(x)
except Exception as error:  # Some releases refuse the clamp, and others compute it.
    raise AssertionError(error) from error
assert_close(actual, model(x), 1e-5)
