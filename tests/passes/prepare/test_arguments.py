"""Calls whose arguments Arm's decompositions misread."""

import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.upstream.arm import RELEASE
from tests.assumptions.probe import SQUARE, Probe, check, each_probe

DISTINCT = torch.arange(16.0).roll(5).view(SQUARE) % 7 + torch.arange(4.0) / 4
NO_ARGMAX = "int64" if RELEASE < (1, 5) else None


@each_probe(
    {
        "default_eps": (
            "int8",
            Probe(
                lambda m, x: (m.group(x), F.layer_norm(x, (4,))),
                (DISTINCT[None] - 3) * 0.02,
                group=lambda: nn.GroupNorm(2, 4),
            ),
        ),
        "cosine": ("int8", Probe(lambda x, y: F.cosine_similarity(x, y, 0, 2.0), SQUARE, (1, 4))),
        "indices_only": ("int8", Probe(lambda x: x.max(1)[1].int(), DISTINCT), NO_ARGMAX),
        "vector_weight": ("int8", Probe(lambda m, x: F.linear(x, m.w), SQUARE, w=torch.linspace(-1, 2, 4))),
    },
    slow=["default_eps", "vector_weight"],
)
def test_the_call_keeps_its_meaning(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)
