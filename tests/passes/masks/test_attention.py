"""A mask applies to an attention's weights, and its result keeps the layout that the model expects."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.masks.attention import DecomposeMaskedAttentionPass, KeepAttentionLayoutPass
from arm_passes.upstream.older_releases import HAS_PRE_DECOMPOSITION_HOOK
from tests import harness
from tests.corpus import SEQ, T, _one
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_prepared, each_case

CAUSAL = _one("causal_attention", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), SEQ, T)


def _no_key_for_one_query(x):
    keeps = torch.arange(x.shape[1], dtype=torch.int32)
    return F.scaled_dot_product_attention(x, x, x, keeps[None] < keeps[:, None])


@each_case(_one("wholly_masked_row", _no_key_for_one_query, SEQ, T))
def test_before_quantization(quick_observers, case):
    check_prepared(DecomposeMaskedAttentionPass, case)


@cases(slow=[CAUSAL], targets=[INT8])
def test_lowered(lowered, case, target):
    lowered(DecomposeMaskedAttentionPass, case, target)


@cases(
    slow=[
        CAUSAL,
        _one("flat_attention", lambda x: F.scaled_dot_product_attention(x, x.tanh(), x).flatten(), SEQ, T),
    ]
)
def test_the_result_can_be_viewed(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)


@pytest.mark.skipif(not HAS_PRE_DECOMPOSITION_HOOK, reason="executorch 1.4 has no stage for this pass")
def test_the_layout_is_kept(lowered):
    case = _one("", lambda x: F.scaled_dot_product_attention(x, x, x).flatten(), (2, 2, 3, 4), {})
    lowered(KeepAttentionLayoutPass, case, FLOAT, static=True)
