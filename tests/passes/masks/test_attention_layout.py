import torch.nn.functional as F

from tests import harness
from tests.passes.matrix import case, check_one_delegate


def merged_heads(x):
    """As in GPT-2. The heads of the traced result are side by side, so ``contiguous`` leaves no node."""
    heads = x.view(2, -1, 2, 4).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).contiguous().view(-1, 8)


def test_a_batch_of_merged_heads_is_viewed(executor):
    check_one_delegate(executor, case("merged_heads", merged_heads), harness.FLOAT, static=True)
