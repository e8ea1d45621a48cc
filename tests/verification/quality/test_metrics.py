"""The top class, ``ModelMetric`` and ``ModelPreprocess``."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import arm_passes
from arm_passes.model.exported import Model
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.inputs.sample_files import read_samples
from arm_passes.verification.quality.metrics import top_classes, users_metrics
from tests.corpus import One
from tests.verification.models import INT8

MODEL = """
import numpy as np
import torch

ModelUnderTest = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 5)).eval()
ModelInputs = (torch.rand(1, 3, 4, 4),)

def ModelMetric(float_outputs, outputs):
    return {"classes": outputs.shape[1], "error": (float_outputs - outputs).abs().max()}
"""
PREPROCESS = """
def ModelPreprocess(image):
    return torch.from_numpy(np.array(image.resize((4, 4)))).permute(2, 0, 1) / 255
"""


def runner(module, *shape):
    return EagerRunner(Model(torch.export.export(module, (torch.zeros(shape),))))


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images" / "cats").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), dtype=np.uint8)
    for each, (name, mode) in zip(pixels, (("a.png", "RGBA"), ("b.JPG", "RGB"), ("c.png", "L")), strict=True):
        Image.fromarray(each).convert(mode).save(folder / name)
    return folder.parent


def test_a_folder_of_images_and_a_metric(images, tmp_path, quick_observers):
    (path := tmp_path / "model.py").write_text(MODEL + PREPROCESS)
    report = arm_passes.verify(path, target=INT8, calibration_files=images, input_files=images, trials=0)
    values = {each.name: each.value for each in report.metrics}
    assert report.ok and values["ModelMetric classes"] == 5 and 0 < values["ModelMetric error"] < 0.05
    for words in ("calibrated on 3 inputs", "agrees with float in 3 of 3", "ModelMetric classes is 5"):
        assert words in str(report)


def test_images_are_refused_before_the_export(images, tmp_path):
    (path := tmp_path / "model.py").write_text(MODEL)
    activities = []
    with pytest.raises(ValueError, match=r"folder of images.*ModelPreprocess"):
        arm_passes.verify(path, target=INT8, calibration_files=images, progress=activities.append)
    assert activities == []


def test_bad_images(images):
    model = runner(nn.Tanh(), 1, 3, 4, 4).model
    with pytest.raises(ValueError, match=r"a\.png: ModelPreprocess raised ZeroDivisionError"):
        read_samples(model, images, lambda image: 1 / 0)
    (images / "broken.png").write_bytes(b"no image")
    with pytest.raises(ValueError, match=r"cannot read the image .*broken\.png"):
        read_samples(model, images, lambda image: torch.ones(3, 4, 4))


def test_top_classes_are_counted_by_row():
    expected = torch.eye(4)[None]
    (found,) = top_classes(runner(nn.Linear(4, 4), 1, 4, 4), [[expected[:, [0, 1, 2, 2]]]], [[expected]])
    assert found.value == 0.75
    assert top_classes(runner(nn.Tanh(), 1, 4, 4), [[expected]], [[expected]]) == []


def test_a_metric_gets_the_float_outputs_first_and_as_they_are_nested():
    original = runner(One(lambda x: {"y": x + 1}), 1)
    actual, expected = [[torch.tensor(1.0)], [torch.tensor(2.0)]], [[torch.tensor(5.0)]] * 2
    assert users_metrics(lambda a, b: a["y"] - b["y"], original, actual, expected)[0].value == 3.5
    for metric, cause in ((lambda a, b: None, "must return a number"), (lambda a: 0, "raised TypeError")):
        with pytest.raises(ValueError, match=cause):
            users_metrics(metric, original, actual, expected)
