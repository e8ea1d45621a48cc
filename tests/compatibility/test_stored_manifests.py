"""A manifest with padding and state, as release 62ebd4c wrote it, still opens whole."""

import json
from pathlib import Path

import pytest
import torch

from arm_passes.buckets import Buffer, Manifest, NoBucketError, Runner
from tests.compatibility.test_stored_files import is_part_of
from tests.schemas import validated

STORED = Path(__file__).with_name("release_62ebd4c")


def test_every_stored_value_opens():
    manifest = Manifest.load(STORED / "net.pte")
    assert is_part_of(validated("manifest", STORED / "net.buckets.json"), json.loads(manifest.to_json()))
    assert manifest.state == (Buffer("total", "float32", (1, 4), True),)
    assert manifest.padding.unchanged and manifest.padding.masks == {"mask": 1}
    assert [crop.size(5) for crop in manifest.padding.crops] == [5]


def test_a_runner_takes_exact_sizes_only():
    run = Runner(Manifest.load(STORED / "net.pte"), lambda method, operands: [method])
    assert run(torch.ones(1, 4, 4)) == ["forward_1x4x4_1x4x1"]
    with pytest.raises(
        NoBucketError, match=r"an earlier release wrote this manifest.*Build the buckets again"
    ):
        run(torch.ones(1, 5, 4))
