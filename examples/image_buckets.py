"""A pretrained ResNet-50 on Ethos-U85, at three image sizes, in one .pte.

    pip install 'arm-passes[ethos-u,models]'
    python examples/image_buckets.py

That downloads the weights (100 MB) from the Hugging Face Hub, takes some minutes, and writes resnet.pte and
resnet.buckets.json. This is a model file too, so the command does the same for other targets and sizes:

    verify-arm examples/image_buckets.py --target ethos-u55-128 --atol 1 --bucket 1x3x64x64 --output net.pte

The example image is synthetic, so the int8 scales suit no photograph. Before deploying, save a list of your
own normalized images with torch.save, and name the file with --calibration.
"""

import sys

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from transformers import ResNetForImageClassification


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image).logits


def clouds(side: int) -> torch.Tensor:
    """Noise with detail at every scale, as photographs have."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(1, 3, 2**octave, 2**octave, generator=generator) for octave in range(1, 7)]
    image = torch.stack([functional.interpolate(each, side, mode="bilinear") for each in octaves]).sum(0)
    return image / image.std()


ModelUnderTest = Classifier().eval()
ModelInputs = (clouds(128),)
ModelDynamicShapes = {"image": {2: Dim("height", min=64, max=256), 3: Dim("width", min=64, max=256)}}


def main() -> int:
    import arm_passes
    from arm_passes.buckets import Manifest

    report = arm_passes.verify(
        ModelUnderTest,
        ModelInputs,
        dynamic_shapes=ModelDynamicShapes,
        target="ethos-u85-256",
        buckets=[(1, 3, side, side) for side in (96, 128, 160)],
        output="resnet.pte",
        # About ten output steps. Over fifty layers, the rounding in which TOSA and PyTorch differ adds up
        # to more than the default three, with stock ExecuTorch at a static size too.
        atol=1.0,
    )
    print(report)
    if report.ok:
        print("A 128x128 image goes to", Manifest.load("resnet.pte").pick(clouds(128)).method)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
