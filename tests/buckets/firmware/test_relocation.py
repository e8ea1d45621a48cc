"""Buckets that have constants of their own still share their weights. Each build runs the moved streams."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from arm_passes.buckets import BucketError, methods, sharing
from arm_passes.buckets.firmware.relocation import Operation, Read, relocated
from arm_passes.upstream import hardware
from arm_passes.upstream.flatbuffer import read_blocks
from arm_passes.upstream.formats.ethos_u_commands import read_payload
from tests.buckets.firmware.builds import U85, build

WIDTH = 256


class Positioned(nn.Module):
    """Each length has its own slice of the positions, and its own 1/N."""

    def __init__(self, outputs):
        super().__init__()
        self.positions, self.mix = nn.Parameter(torch.randn(1, 8, WIDTH)), nn.Linear(WIDTH, outputs)

    def forward(self, x):
        return self.mix(x + self.positions[:, : x.shape[1]]).tanh().mean(1)


def shared(target, outputs=48):
    lengths, samples = ({1: Dim("length", min=1, max=8)},), [(torch.randn(1, n, WIDTH),) for n in (4, 1, 4)]
    options = {"dynamic_shapes": lengths, "share_weights": True, "trials": 0}
    return build(Positioned(outputs), samples, target, [(1, 1, WIDTH), (1, 4, WIDTH)], **options)


def test_a_register_that_served_two_regions_is_set_again():
    source, start, stop = 48 | 1 << 14, 16, 0

    def payload(*words):
        return b"COP1" + np.array([1, 0, 0, len(words) << 16 | 2, *words], "<u4").tobytes()

    traced = [Operation([Read("DMA_SRC", 32, 32, 48)], {}), Operation([], {"DMA_SRC": 32})]
    moved = relocated(payload(source, 32, start, start, stop), traced, lambda address: address + 64)
    assert read_payload(moved)[1] == [source, 96, start, source, 32, start, stop]


if hardware.CAN_SHARE_WEIGHTS:

    @pytest.mark.slow
    def test_buckets_with_constants_of_their_own(quick_observers):
        program = shared("ethos-u65-512")
        first, second = (c.weights for each in program.methods.values() for c in each.delegates.values())
        assert first != second and program.manifest.saved_bytes > 48 * WIDTH * 0.9
        assert len(program.pte) < len(second) + len(first) * 0.6

    def test_a_table_is_kept_whole_whatever_rows_are_read(quick_observers):
        model, ids = nn.Embedding(64, 64), torch.arange(64, dtype=torch.int32)
        lengths, samples = ({0: Dim("length", min=2, max=64)},), [(ids.flip(0),)]
        program = build(
            model, samples, U85, [(2,), (64,)], dynamic_shapes=lengths, share_weights=True, trials=0
        )
        assert 64 * 64 <= program.manifest.saved_bytes < 64 * 64 + 256

    @pytest.mark.slow
    def test_a_large_model_gets_wide_groups(monkeypatch, quick_observers):
        monkeypatch.setattr(methods, "_MANY_CHANNELS", 512)
        program = shared(U85, outputs=1280)
        (compiled,) = program.methods["forward_1x1x256"].delegates.values()
        assert [each.name for each in read_blocks(compiled.tosa)[0].operators].count("CONV2D") == 1280 // 128
        assert len(program.pte) < 1.15 * len(compiled.weights)

    @pytest.mark.slow
    def test_a_wrong_address_is_found(monkeypatch, quick_observers):
        monkeypatch.setattr(sharing, "relocated", lambda payload, *_: payload)
        with pytest.raises(BucketError, match=r"compiles forward_1x\dx256 wrongly"):
            shared(U85)
