"""distilbert/distilbert-base-uncased-finetuned-sst-2-english, with a dynamic length."""

import torch
from transformers import AutoModelForSequenceClassification


class Sentiment(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        self.model = AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


length = torch.export.Dim("length", min=2, max=128)

ModelUnderTest = Sentiment().eval()
ModelInputs = (torch.arange(1000, 1016)[None], (torch.arange(16) < 13).long()[None])
ModelDynamicShapes = ({1: length}, {1: length})
