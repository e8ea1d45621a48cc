"""microsoft/resnet-50, with a dynamic batch, height and width."""

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.export import Dim
from transformers import AutoModelForImageClassification


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=image).logits


ModelUnderTest = Classifier().eval()
ModelInputs = (torch.randn(2, 3, 64, 72, generator=torch.Generator().manual_seed(0)),)
# Below 33 the last feature map has one row, a case that torch.export sets apart.
ModelDynamicShapes = (
    {0: Dim("batch", min=1, max=4), 2: Dim("height", min=33, max=256), 3: Dim("width", min=33, max=256)},
)


def ModelPreprocess(image: Image.Image) -> torch.Tensor:
    pixels = torch.from_numpy(np.array(ImageOps.fit(image, (224, 224)))) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((pixels - mean) / deviation).permute(2, 0, 1)[None].contiguous()
