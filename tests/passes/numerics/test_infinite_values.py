"""Infinities through the operators that stock lowers for finite values."""

import math

import pytest
import torch
import torch.nn.functional as F

from arm_passes.upstream.arm import RELEASE
from tests.assumptions.probe import ENDS, Probe, check
from tests.corpus import T, _one
from tests.passes.checks import STATIC_AND_DYNAMIC, check_whole


def test_clamps_signs_and_unread_terms(executor):
    def function(x, y):
        clamped = x.relu(), x.clamp(max=1.0), F.leaky_relu(x)
        return clamped, x.sign(), x**0, torch.addmm(x, y, y, beta=0)

    check(executor, Probe(function, ENDS, (5, 5)), "float")


@STATIC_AND_DYNAMIC
def test_a_relu_after_a_layer_that_reads_an_infinity(executor, static):
    def layers():
        return [torch.nn.Conv1d(8, 8, 1, groups=8)]

    case = _one("", lambda x, conv: conv(x.masked_fill(x > 0, math.inf)).relu(), (1, 8, "t"), T, layers)
    check_whole(executor, case, static=static)


@STATIC_AND_DYNAMIC
def test_a_relu_after_a_layer_that_overflows_on_a_fill(executor, static):
    def layers():
        conv = torch.nn.Conv1d(8, 8, 1, groups=8)
        torch.nn.init.constant_(conv.weight, -2)
        return [conv]

    def function(x, conv):
        return conv(x.masked_fill(x > 0, torch.finfo().min)).relu()

    check_whole(executor, _one("", function, (1, 8, "t"), T, layers), static=static)


def test_an_infinite_factor_after_a_convolution(executor):
    probe = Probe(lambda m, x: m.conv(x) * math.inf, (1, 2, 4), conv=lambda: torch.nn.Conv1d(2, 2, 3))
    check(executor, probe, "float")


@pytest.mark.skipif(RELEASE < (1, 6), reason="earlier releases leave topk on the CPU")
def test_topk_chooses_no_score_twice(executor):
    def function(x):
        values, indices = x.topk(3)
        return values, indices.int().sum(1, dtype=torch.int32)  # Ties may come in any order.

    check(executor, Probe(function, torch.tensor([[-math.inf, 1, -math.inf], [2, 1, 5]])), "mixed")
