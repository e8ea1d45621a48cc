"""A strided convolution over images of any height and width from 8 to 64.

    verify-arm examples/strided_conv.py --target TOSA-1.1+INT+shape            verified
    verify-arm examples/strided_conv.py --target TOSA-1.1+INT+shape --stock    wrong along the borders

Stock ExecuTorch pads the int8 input with 0 instead of its zero point. Pixels in [0, 1] put that at -128.
"""

import torch
from torch import nn
from torch.export import Dim


class StridedConv(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, kernel_size=5, stride=2, padding=2)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.conv(image)


ModelUnderTest = StridedConv().eval()
ModelInputs = (torch.rand(1, 3, 32, 32),)
ModelDynamicShapes = {"image": {2: Dim("height", min=8, max=64), 3: Dim("width", min=8, max=64)}}
