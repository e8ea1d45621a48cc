"""Small dynamic models, each with three buckets."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.export import Dim, ExportedProgram


class PooledConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        )
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(10, 16, 5, 2, 2),
            nn.ReLU(),
            nn.Conv1d(16, 16, 3, padding=1, groups=16),
            nn.Conv1d(16, 16, 1),
            nn.ReLU(),
        )
        self.head = nn.Linear(16, 12)

    def forward(self, x):
        return self.head(self.features(x).mean(-1))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = (
            each(x).view(batch, length, 2, 8).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        weights = torch.softmax(query @ key.transpose(-1, -2) / 8**0.5, -1)
        return x + self.out((weights @ value).transpose(1, 2).reshape(batch, length, 16))


class ScaledBySize(nn.Module):
    def forward(self, x):
        return x / x.shape[1], x * x.shape[1], x.mean(1)


class Masked(nn.Module):
    def forward(self, x, mask, *, bias):
        return {"sum": (x * mask + bias).sum(1), "length": x.shape[1]}


def masked_program() -> ExportedProgram:
    length = {1: Dim("length", min=2, max=32)}
    args, kwargs = (torch.rand(1, 5, 4), torch.rand(1, 5, 1)), {"bias": torch.rand(4)}
    shapes = {"x": length, "mask": length, "bias": None}
    return torch.export.export(Masked(), args, kwargs, dynamic_shapes=shapes)


@dataclass(frozen=True, eq=False)
class Case:
    kind: type
    ranges: dict
    shapes: list

    def build(self) -> tuple[nn.Module, ExportedProgram]:
        torch.manual_seed(0)
        module = self.kind().eval()
        return module, torch.export.export(module, self.inputs()[1], dynamic_shapes=(self.ranges,))

    def inputs(self) -> list[tuple[torch.Tensor]]:
        """One sample for each bucket."""
        generator = torch.Generator().manual_seed(1)
        return [(torch.rand(shape, generator=generator) * 2 - 0.5,) for shape in self.shapes]


CONVOLUTIONS = Case(
    PooledConvolutions,
    {2: Dim("height", min=16, max=96), 3: Dim("width", min=16, max=96)},
    [(1, 3, 16, 16), (1, 3, 33, 48), (1, 3, 96, 96)],
)
SPOTTER = Case(KeywordSpotter, {2: Dim("frames", min=16, max=200)}, [(1, 10, 25), (1, 10, 98), (1, 10, 200)])
ATTENTION = Case(Attention, {1: Dim("length", min=4, max=64)}, [(1, 4, 16), (1, 17, 16), (1, 64, 16)])
SCALED = Case(ScaledBySize, {1: Dim("length", min=4, max=64)}, [(1, 4, 8), (1, 9, 8), (1, 64, 8)])
NETWORKS = {"convolutions": CONVOLUTIONS, "spotter": SPOTTER, "attention": ATTENTION}


def model_file(folder, name):
    """A file for the command, with the case of this name, and the options that give its buckets."""
    path = folder / "net.py"
    path.write_text(
        f"from tests.buckets.models import {name} as case\n"
        "ModelUnderTest, ModelInputs = case.kind().eval(), case.inputs()[1]\n"
        "ModelDynamicShapes = (case.ranges,)\n"
    )
    return [str(path), *(f"--bucket=input:{'x'.join(map(str, each))}" for each in globals()[name].shapes)]
