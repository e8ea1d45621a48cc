"""A pretrained ResNet-18 at any size from 64 to 256: a model file for shape buckets. See docs/buckets.md.

The weights (45 MB) come from the Hugging Face Hub. The example image is synthetic, so the int8 scales suit no
photograph. Before deploying, save a list of your own normalized images with torch.save, and name the file
with --calibration.
"""

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from transformers import ResNetForImageClassification


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = ResNetForImageClassification.from_pretrained("microsoft/resnet-18")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image).logits


def clouds(side: int) -> torch.Tensor:
    """Noise with detail at every scale, as photographs have."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(1, 3, 2**octave, 2**octave, generator=generator) for octave in range(1, 7)]
    image = torch.stack([functional.interpolate(each, side, mode="bilinear") for each in octaves]).sum(0)
    return image / image.std()


ModelUnderTest = Classifier().eval()
ModelInputs = (clouds(64),)
ModelDynamicShapes = {"image": {2: Dim("height", min=64, max=256), 3: Dim("width", min=64, max=256)}}
