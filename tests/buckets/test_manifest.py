"""The manifest and the picker, which need no lowering."""

import dataclasses
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from arm_passes.buckets import (
    Bucket,
    Cost,
    Manifest,
    ManifestError,
    NoBucketError,
    Port,
    Quantization,
    manifest_path,
)

PTE = b"a program"
MANIFEST = Manifest(
    "ethos-u85-256",
    len(PTE),
    hashlib.sha256(PTE).hexdigest(),
    (Port("audio", "float32", Quantization("int8", 0.1, -3, -128, 127)), Port("mask", "bool", None)),
    (Port("output_0", "float32", None),),
    tuple(
        Bucket(f"forward_{n}", {"audio": (1, n), "mask": (n,)}, {"output_0": (1, 2)}, Cost(9, n, 3, 4))
        for n in (8, 16)
    ),
)


@pytest.fixture
def pte(tmp_path):
    path = tmp_path / "réseau v1.2.pte"
    path.write_bytes(PTE)
    manifest_path(path).write_text(MANIFEST.to_json())
    return path


def test_picks_by_array_shape_or_name():
    assert MANIFEST.pick(np.zeros((1, 16)), np.zeros(16)).method == "forward_16"
    assert MANIFEST.pick((1, 8), [8]).method == "forward_8"
    assert MANIFEST.pick(mask=(8,), audio=(1, 8)).method == "forward_8"


@pytest.mark.parametrize("shapes", [((1, 9), (9,)), ((1, 8), (16,)), ((8, 1), (8,)), ((8,), (8,))])
def test_never_settles_for_another_shape(shapes):
    with pytest.raises(NoBucketError, match=r"audio:1x8,mask:8; audio:1x16,mask:16.*never padded"):
        MANIFEST.pick(*shapes)


@pytest.mark.parametrize(
    "inputs, named",
    [([(1, 8)], {}), ([(1, 8), (8,), (8,)], {}), ([(1, 8)], {"audio": (1, 8)}), ([(1, 8), "8"], {})],
)
def test_wants_each_input_once(inputs, named):
    with pytest.raises(TypeError):
        MANIFEST.pick(*inputs, **named)


def test_is_found_beside_its_program(pte):
    assert manifest_path(pte).name == "réseau v1.2.buckets.json"
    assert Manifest.load(pte) == Manifest.load(manifest_path(pte)) == MANIFEST


def test_is_refused_beside_another_program(pte):
    pte.write_bytes(b"a newer program")
    with pytest.raises(ManifestError, match="another program"):
        Manifest.load(pte)


def test_survives_an_editor_and_further_keys():
    entry = json.loads(MANIFEST.to_json())
    entry["comment"] = entry["buckets"][0]["cost"]["joules"] = 1
    text = json.dumps(entry, indent=1).replace("\n", "\r\n")
    assert Manifest.from_json(text.encode("utf-8-sig")) == MANIFEST


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "damaged"),
        (MANIFEST.to_json()[:200], "damaged"),
        ("[]", "not in the format"),
        (MANIFEST.to_json().replace('"version": 1', '"version": 2'), "version 2; this release reads 1"),
        (MANIFEST.to_json().replace('"method"', '"name"'), "damaged.*method"),
        (dataclasses.replace(MANIFEST, inputs=(Port("other", "bool", None),)).to_json(), "damaged.*other"),
    ],
    ids=["empty", "truncated", "foreign", "newer", "incomplete", "inconsistent"],
)
def test_refuses_what_it_cannot_read(text, cause):
    with pytest.raises(ManifestError, match=cause):
        Manifest.from_json(text)


@pytest.mark.parametrize("scale", ["NaN", "Infinity", "null", "0", "-0.1", '"0.1"', "true"])
def test_refuses_a_scale_that_is_not_a_positive_number(scale, pte):
    manifest_path(pte).write_text(MANIFEST.to_json().replace('"scale": 0.1', f'"scale": {scale}'))
    with pytest.raises(ManifestError, match="a scale must be a finite number above zero"):
        Manifest.load(pte)


def test_a_field_with_a_default_may_be_missing():
    entry = json.loads(MANIFEST.to_json())
    del entry["calibration"], entry["state"], entry["buckets"][0]["cost"]["cycles"]
    assert Manifest.from_json(json.dumps(entry)) == MANIFEST


def test_the_picker_needs_only_the_standard_library(pte):
    code = (
        "import sys; from arm_passes.buckets import Manifest;"
        "print(Manifest.load(sys.argv[1]).pick((1, 8), (8,)).method)"
    )
    command = [sys.executable, "-S", "-c", code, str(pte)]  # -S: no installed package can be imported.
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("forward_8\n", "")
