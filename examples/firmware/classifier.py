"""A pretrained ResNet-18 behind a camera: it takes 96 x 96 RGB bytes. See docs/firmware.md.

The weights (45 MB) come from the Hugging Face Hub. Run as a script, it saves crops of scikit-image's sample
photographs to calibrate on and one frame of a cup of coffee, and prints the float model's answer to that.
"""

import torch
from torch import nn
from torch.nn import functional
from transformers import ResNetForImageClassification

SIDE = 96


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = ResNetForImageClassification.from_pretrained("microsoft/resnet-18")
        self.mean = nn.Parameter(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.deviation = nn.Parameter(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        image = frame.permute(0, 3, 1, 2).float() / 255
        return self.network((image - self.mean) / self.deviation).logits


def as_frame(photograph: torch.Tensor) -> torch.Tensor:
    image = functional.interpolate(photograph.permute(2, 0, 1)[None].float(), SIDE, mode="area")
    return image.permute(0, 2, 3, 1).to(torch.uint8).contiguous()


ModelUnderTest = Classifier().eval()
ModelInputs = (torch.randint(256, (1, SIDE, SIDE, 3), dtype=torch.uint8),)

if __name__ == "__main__":
    from skimage import data

    photographs = [torch.tensor(each()) for each in (data.astronaut, data.cat, data.coffee, data.rocket)]
    corners = [(top, left) for top in (0, 50) for left in (0, 100, 200)]
    crops = [each[top : top + 250, left : left + 250] for each in photographs for top, left in corners]
    torch.save(list(map(as_frame, crops)), "photographs.pt")
    (frame := as_frame(photographs[2][:, 100:500])).numpy().tofile("coffee.rgb")
    score, best = ModelUnderTest(frame)[0].max(0)
    print(f"class {best}, score {score:.1f}: {ModelUnderTest.network.config.id2label[int(best)]}")
