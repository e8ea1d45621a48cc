"""distilbert/distilgpt2, with a dynamic length and no cache."""

import torch
from transformers import AutoModelForCausalLM


class NextTokens(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, use_cache=False).logits


ModelUnderTest = NextTokens().eval()
ModelInputs = (torch.arange(1000, 1008)[None],)
ModelDynamicShapes = ({1: torch.export.Dim("length", min=2, max=128)},)
