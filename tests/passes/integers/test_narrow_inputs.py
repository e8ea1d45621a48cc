"""Frames and audio that reach the model as integers."""

import pytest
import torch
from torch import nn

from tests.buckets.firmware.builds import U55, U85, check_on_the_npu_alone
from tests.corpus import One

FRAMES = {
    "permute first": lambda x, conv: conv((x.permute(0, 3, 1, 2).float() / 255 - 0.45) / 0.22),
    "cast first": lambda x, conv: conv(x.to(torch.float32).div(255).permute(0, 3, 1, 2)),
    "cropped, with no cast": lambda x, conv: conv(x[:, 1:-1].permute(0, 3, 1, 2).contiguous() / 127.5 - 1),
}


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("permute first", U55),
        pytest.param("permute first", U85, marks=pytest.mark.slow),
        pytest.param("cast first", U55, marks=pytest.mark.slow),
        pytest.param("cropped, with no cast", U85, marks=pytest.mark.slow),
    ],
)
def test_a_frame_stays_uint8(name, target, quick_observers):
    frames = [(torch.randint(256, (1, 8, 6, 3), dtype=torch.uint8),) for _ in range(4)]
    program = check_on_the_npu_alone(One(FRAMES[name], nn.Conv2d(3, 4, 3)), frames, target)
    assert program.manifest.inputs[0].dtype == "uint8"


@pytest.mark.slow
def test_audio_stays_int16(quick_observers):
    audio = [(torch.randint(-30000, 30000, (1, 32), dtype=torch.int16),) for _ in range(4)]
    model = One(lambda x, conv: conv(x.unsqueeze(1).float() / 32768), nn.Conv1d(1, 4, 3))
    assert check_on_the_npu_alone(model, audio).manifest.inputs[0].dtype == "int16"
