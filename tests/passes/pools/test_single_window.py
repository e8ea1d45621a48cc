"""Strides that the U55 lacks, where there is no second window."""

import torch
import torch.nn.functional as F
from torch import nn

import arm_passes
from arm_passes.upstream.arm import RELEASE
from tests.buckets.firmware.builds import U55, check_on_the_npu_alone
from tests.corpus import One


def test_one_window_needs_no_stride(quick_observers):
    def windows(x, conv):
        # On executorch 1.4, a max pool still has its indices when the partitioner sees it.
        largest = [F.max_pool2d(x, (7, 4))] if RELEASE >= (1, 5) else []
        return F.avg_pool2d(x, (10, 5)), F.avg_pool2d(x, (6, 2)), *largest, conv(x)

    samples = [(torch.randn(1, 2, 10, 5) + 1,) for _ in range(8)]
    check_on_the_npu_alone(One(windows, nn.Conv2d(2, 3, (8, 5), (8, 5))), samples)


def test_a_stride_that_is_used_stays_and_its_layer_is_named(quick_observers):
    model = nn.Sequential(nn.Tanh(), nn.Sequential(nn.AvgPool2d(4)))
    report = arm_passes.verify(model, (torch.randn(1, 2, 8, 4),), target=U55, trials=1)
    assert [each.source for each in report.cpu_operators] == ["module 1.0 (AvgPool2d)"]
