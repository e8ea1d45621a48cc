"""Wrong only from length 5,000 on, and only at one remainder."""

import torch
from plant import Slicer, shift_slices
from torch.export import Dim

shift_slices(1, lambda s: torch.sym_min(s[0] // 5000, 1) * (s[0] % 7 // 6))
ModelUnderTest = Slicer().eval()
ModelInputs = (torch.randn(5, 4),)
ModelDynamicShapes = ({0: Dim("t", min=2, max=9000)},)
