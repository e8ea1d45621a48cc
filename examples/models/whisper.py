"""The encoder of openai/whisper-tiny, with a dynamic number of frames.

Its own ``forward`` takes 3,000 frames only. This one adds as many of the positions as the input needs.
"""

import torch
from torch.nn.functional import gelu
from transformers import WhisperModel


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        encoder = self.encoder
        x = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            x = layer(x, None)
        return encoder.layer_norm(x)


ModelUnderTest = Encoder().eval()
ModelInputs = (torch.randn(1, 80, 24, generator=torch.Generator().manual_seed(0)) * 0.5,)
ModelDynamicShapes = ({2: 2 * torch.export.Dim("positions", min=2, max=1500)},)
