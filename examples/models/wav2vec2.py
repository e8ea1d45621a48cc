"""The feature encoder of facebook/wav2vec2-base-960h, with a dynamic number of samples."""

import torch
from transformers import Wav2Vec2Model

ModelUnderTest = Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h").feature_extractor.eval()
ModelInputs = (torch.randn(1, 1600, generator=torch.Generator().manual_seed(0)),)
ModelDynamicShapes = ({1: torch.export.Dim("samples", min=720, max=16000)},)
