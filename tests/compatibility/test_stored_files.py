"""What releases 48c527a and 62ebd4c wrote still opens, and replays."""

import json
from pathlib import Path

import jsonschema
import pytest

import arm_passes
from arm_passes.buckets import Manifest
from tests.schemas import validated

STORED, LATER = (Path(__file__).with_name(each) for each in ("release_0_1_0", "release_62ebd4c"))


@pytest.mark.parametrize(("folder", "codes"), [(STORED, [1, 0]), (LATER, [1])])
def test_the_report_meets_the_schema(folder, codes):
    assert [each["exit_code"] for each in validated("report", folder / "report.json")["reports"]] == codes


def test_the_schema_refuses_a_report_without_its_trials(tmp_path):
    document = validated("report", STORED / "report.json")
    del document["reports"][0]["trials"]
    (tmp_path / "report.json").write_text(json.dumps(document))
    with pytest.raises(jsonschema.ValidationError, match="trials"):
        validated("report", tmp_path / "report.json")


def is_part_of(old, new):
    if isinstance(old, dict):
        return all(key in new and is_part_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


def test_the_manifest_opens_whole():
    manifest = Manifest.load(STORED / "net.pte")
    assert manifest.pick((1, 3, 12, 12)).method == "forward_1x3x12x12"
    assert is_part_of(validated("manifest", STORED / "net.buckets.json"), json.loads(manifest.to_json()))


def test_the_reproducer_replays_its_fault():
    (fault,) = arm_passes.verify(STORED / "reproducer").faults
    assert (fault.stage, fault.blame.pass_name) == ("numerics", "InsertDynamicPaddingPass")
    assert fault.shapes == {"image": (1, 3, 8, 8)}


def test_a_reproducer_of_buckets_replays_with_its_settings():
    report = arm_passes.verify(LATER / "reproducer")
    assert [each.shapes for each in report.faults] == [{"x": (4, 4)}, {"x": (9, 4)}]
    assert "--max-scratch is 8" in report.faults[0].message and report.manifest.inputs[0].dtype == "int8"
