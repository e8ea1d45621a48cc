"""sentence-transformers/all-MiniLM-L6-v2, with a dynamic length."""

import torch
from transformers import AutoModel


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


length = torch.export.Dim("length", min=2, max=128)

ModelUnderTest = Encoder().eval()
ModelInputs = (torch.arange(1000, 1016)[None], (torch.arange(16) < 13).long()[None])
ModelDynamicShapes = ({1: length}, {1: length})


def ModelMetric(float_outputs: torch.Tensor, outputs: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"cosine": torch.cosine_similarity(float_outputs.mean(1), outputs.mean(1)).mean()}
