"""A board's own vela settings, and what the report says about cost."""

import pytest
import torch
from torch import nn

import arm_passes
from arm_passes import cli
from arm_passes.buckets import Bucket, Cost, Manifest, UsageError
from arm_passes.verification.checks.shipped.firmware import slower_when_smaller
from tests.buckets.firmware.builds import U55

BOARD = """\
[System_Config.My_Board]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale={flash_speed}

[Memory_Mode.My_Memory]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""
MODEL = "import torch\nModelUnderTest, ModelInputs = torch.nn.Linear(64, 64), (torch.randn(1, 64),)\n"


@pytest.mark.slow
def test_the_boards_file_reaches_vela(tmp_path, monkeypatch, quick_observers):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(MODEL)
    cycles = []
    for speed in (0.01, 0.5):
        (tmp_path / "board.ini").write_text(BOARD.format(flash_speed=speed))
        command = (
            f"net.py -t {U55} -o net.pte --calibration example --vela-config board.ini --optimise size -j 1"
        )
        assert cli.main(command.split()) == 0
        manifest = Manifest.load("net.pte")
        cycles.append(manifest.buckets[0].cost.cycles)
    assert (manifest.system_config, manifest.memory_mode) == ("My_Board", "My_Memory")
    assert manifest.buckets[0].optimise == "Size" and cycles[0] > 5 * cycles[1]


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("board.ini", "clock=1", {}, "not a vela configuration"),
        ("board.ini", "[System_Config.A]", {}, r"no section \[Memory_Mode.NAME\]"),
        ("board.ini", BOARD, {"memory_mode": "Sram_Only"}, "choose from My_Memory"),
        ("board.ini", BOARD, {"target": "TOSA-1.0+INT"}, "for Ethos-U targets"),
        ("board.ini", BOARD, {"optimise": "speed"}, "Size or Performance"),
        ("board.cfg", BOARD, {}, "ends in .ini"),
        ("my board.ini", BOARD, {}, "at spaces"),
    ],
    ids=range(7),
)
def test_refusals(name, text, options, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        arm_passes.verify(
            nn.Tanh(), (torch.ones(2),), vela_config=tmp_path / name, **{"target": U55, **options}
        )


@pytest.mark.slow
def test_a_bucket_that_misses_its_scratch_is_compiled_for_size(quick_observers):
    model = nn.Sequential(nn.Conv2d(1, 32, 3), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 1, 1))

    def built(**options):
        return arm_passes.verify(
            model, (torch.randn(1, 1, 32, 32),), target=U55, buckets=[{}], trials=0, **options
        )

    usual = built().manifest.buckets[0]
    report = built(max_scratch=usual.cost.scratch_bytes // 2)
    assert report.ok and (usual.optimise, report.manifest.buckets[0].optimise) == (None, "Size")
    assert any("compiled again with --optimise Size" in each for each in report.notes)


def test_a_smaller_bucket_that_is_slower_gets_a_warning():
    def warnings(*costs):
        buckets = (Bucket(f"f{s}", {"x": s}, {}, Cost(0, 0, 0, 0, cycles=cycles)) for s, cycles in costs)
        return slower_when_smaller(Manifest(U55, 0, "", (), (), tuple(buckets)))

    (found,) = warnings(((1, 8), 35), ((1, 16), 20), ((1, 32), 30), ((1, 4), 10))
    assert "f(1, 8) is estimated at 35 cycles, but the larger f(1, 16) at only 20" in found.message
    assert not found.fatal and not warnings(((2, 8), 35), ((1, 16), 20), ((4, 16), 35))
