"""A transposed convolution is delegated under TOSA 1.1, and then has no visitor."""

import torch
from common import assert_close, lower

torch.manual_seed(0)
x = torch.randn(1, 3, 8, 8)
model = torch.nn.ConvTranspose2d(3, 2, kernel_size=3, stride=2)
try:
    lowered = lower(model, x, "TOSA-1.1+FP")
except RuntimeError as error:
    assert "TRANSPOSE_CONV2D" not in str(error), error
    raise
assert_close(lowered(x), model(x), 1e-5)
