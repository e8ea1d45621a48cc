"""A streaming model. Its caller feeds output 1 back as ``cache``, and output 2 as ``h``.

Its weights are random. Run as a script, it saves 200 frames to calibrate on and 30 others to try, and prints
the float model's scores for the last of those. See docs/firmware.md.
"""

import torch
from torch import nn
from torch.export import Dim


class Spotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(40, 40, 3, groups=40), nn.Conv1d(40, 32, 1), nn.BatchNorm1d(32), nn.ReLU()
        )
        self.gru, self.words = nn.GRU(32, 32, batch_first=True), nn.Linear(32, 12)

    def forward(self, x: torch.Tensor, cache: torch.Tensor, h: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x = torch.cat([cache, x], 2)
        y, h = self.gru(self.front(x).transpose(1, 2), h)
        return self.words(y), x[:, :, -2:], h


torch.manual_seed(0)
ModelUnderTest = Spotter().eval()
ModelInputs = (torch.randn(1, 40, 4), torch.zeros(1, 40, 2), torch.zeros(1, 1, 32))
ModelDynamicShapes = ({2: Dim("frames", min=1, max=16)}, None, None)

if __name__ == "__main__":
    torch.save(list(torch.randn(200, 1, 40, 1)), "frames.pt")
    (speech := torch.randn(30, 1, 40, 1)).numpy().tofile("speech.f32")
    _, cache, h = ModelInputs
    for frame in speech:
        scores, cache, h = ModelUnderTest(frame, cache, h)
    print(" ".join(f"{each:6.3f}" for each in scores.flatten().tolist()))
