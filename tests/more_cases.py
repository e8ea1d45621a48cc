"""Programs beyond the corpus: at least one for each operator whose lowering looks at a size."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.corpus import BT, HW, IMAGE, SEQ, Case, One, T, _layers, _one, _two

ONE_UP = {"t": (1, 24)}
LARGE = {"h": (8, 300), "w": (8, 280)}


def _assign_slice(x):
    y = x.clone()
    y[:, 1:3] = 0.5
    return y


def _assign_last(x):
    y = x.clone()
    y[:, -1] = x[:, 0] * 2.0
    return y


def _causal(x):
    positions = torch.arange(x.shape[1], dtype=torch.int32)
    return (x @ x.transpose(1, 2)).masked_fill(positions[:, None] < positions[None], -4.0)


def _tokens(name, fn, layers):
    return Case(name, lambda: One(fn, *layers()), ((2, "t"),), T, vocab={0: 20})


# One delegate and nothing on the CPU, in float and in int8.
DELEGATED = [
    _one("size_one", lambda x, f: f(x).softmax(1).mean(1), SEQ, ONE_UP, lambda: [nn.Linear(8, 4)]),
    _layers("conv_reads_only_padding", lambda: [nn.Conv2d(3, 2, 1, 3, 1)], (2, 3, 1, "w"), {"w": (4, 12)}),
    _layers("conv_may_read_only_padding", lambda: [nn.Conv1d(3, 2, 1, 5, 1)], (2, 3, "t"), {"t": (2, 3)}),
    _one("times_size", lambda x: x * x.shape[1], SEQ, T),
    _one("plus_size", lambda x: x + x.shape[1], SEQ, T),
    _one("size_first", lambda x: x.shape[1] * x, SEQ, T),
    _one("size_product", lambda x: x.sum((0, 1)) / (x.shape[0] * x.shape[1]), ("b", "t", 4), BT),
    _one("full_of_size", lambda x: x + torch.full((2, x.shape[1], 1), 0.5), SEQ, T),
    _one("zeros_cat", lambda x: torch.cat([x.new_zeros(x.shape[0], 2, 4), x], 1), ("b", "t", 4), BT),
    _one(
        "arange_from_size",
        lambda x: x + torch.arange(x.shape[1], 2 * x.shape[1], dtype=torch.float32)[:, None],
        SEQ,
        T,
    ),
    _one("mean_after_linear", lambda x, f: (x + f(x)).mean(1), SEQ, T, lambda: [nn.Linear(8, 8)], shift=1.0),
    _layers(
        "conv_across_torchs_kernel_threshold",
        lambda: [nn.Conv1d(64, 8, 3, 2), nn.GELU(), nn.Conv1d(8, 4, 3)],
        (1, 64, "t"),
        {"t": (16, 500)},
    ),
    _one(
        "two_views_in_one",
        lambda x: (x * 2.0).reshape(-1, x.shape[0]).unflatten(0, (2, -1)),
        ("b", 4, "t"),
        BT,
    ),
    _one("mean_all", lambda x: x.mean(), SEQ, T, shift=1.0),
    _one("mean_two_axes", lambda x: x.mean((2, 3), keepdim=True), (1, 2, "h", "w"), LARGE, shift=1.0),
    _one("var_dynamic_axis", lambda x: x.var(1), SEQ, T),
    _layers("group_norm_image", lambda: [nn.GroupNorm(2, 4)], (1, 4, "h", "w"), HW),
    _one("split_dynamic_axis", lambda x: x.split([2, x.shape[1] - 2], 1)[1] * 2.0, SEQ, T),
    _one("split_static_axis", lambda x: sum(x.split(4, -1)), SEQ, T),
    _one("unbind", lambda x: x.unbind(0)[1] * 2.0, SEQ, T),
    _one("stack", lambda x: torch.stack([x, x * 2.0], 2), SEQ, T),
    _one("slice_half", lambda x: x[:, : x.shape[1] // 2] * 2.0, SEQ, T),
    _one("slice_offset_step", lambda x: x[:, 1::3] * 2.0, SEQ, {"t": (6, 24)}),
    _one("select_middle", lambda x: x[:, x.shape[1] // 2] * 2.0, SEQ, T),
    _one("flip", lambda x: x.flip(1, 2) * 2.0, SEQ, T),
    _one("squeeze", lambda x: x[:1].squeeze(0) * 2.0, SEQ, T),
    _one("expand_to_size", lambda x: x[:, :1].expand(-1, x.shape[1], -1) + x, SEQ, T),
    _one("repeat_by_size", lambda x: x[:, :1].repeat(1, x.shape[1], 1) + x, SEQ, T),
    _one("pad_replicate", lambda x: F.pad(x, (2, 1, 0, 3), mode="replicate"), IMAGE, HW),
    _one("pad_circular", lambda x: F.pad(x, (2, 1, 1, 2), mode="circular"), IMAGE, HW),
    _one("pad_reflect_wide", lambda x: F.pad(x, (3, 2), mode="reflect"), (1, 3, "t"), T),
    _one("pad_negative", lambda x: F.pad(x, (1, -2, -1, 2), value=1.0), IMAGE, HW),
    _one("pad_to_length", lambda x: F.pad(x, (0, 0, 0, 30 - x.shape[1])) * 2.0, SEQ, T),
    _layers("conv_reflect", lambda: [nn.Conv2d(3, 4, 3, 2, 1, padding_mode="reflect")], IMAGE, HW),
    _layers(
        "conv_grouped_stride", lambda: [nn.Conv2d(4, 4, 3, 2, 1, groups=2)], (1, 4, "h", "w"), HW, shift=1.5
    ),
    _layers("conv_wide_padding", lambda: [nn.Conv2d(3, 4, 3, 3, 1)], IMAGE, LARGE, shift=1.5),
    _layers("conv_transposed_pad", lambda: [nn.ConvTranspose2d(3, 2, 3, 2, 1, 1)], IMAGE, HW, shift=1.5),
    _layers("maxpool_ceil_any", lambda: [nn.MaxPool2d(3, 2, 1, ceil_mode=True)], IMAGE, HW, shift=-4.0),
    _layers("avgpool_ceil", lambda: [nn.AvgPool2d(3, 2, 1, ceil_mode=True)], IMAGE, HW, shift=3.0),
    _layers("avgpool_ceil_valid", lambda: [nn.AvgPool2d(2, ceil_mode=True)], IMAGE, HW, shift=3.0),
    _layers(
        "avgpool_stride3", lambda: [nn.AvgPool2d(3, 3, 1, count_include_pad=False)], IMAGE, HW, shift=3.0
    ),
    _layers("avgpool_batch", lambda: [nn.AvgPool2d(3, 2, 1)], ("b", 3, 8, 8), {"b": (2, 8)}, shift=3.0),
    _layers("adaptive_pool_batch", lambda: [nn.AdaptiveAvgPool2d(3)], ("b", 3, 8, 8), {"b": (2, 8)}),
    _layers("pixel_unshuffle", lambda: [nn.PixelUnshuffle(2)], (1, 2, ("h", 2, 0), ("w", 2, 0)), HW),
    _layers("prelu", lambda: [nn.PReLU(3)], IMAGE, HW),
    _one("log_softmax", lambda x: x.log_softmax(1), SEQ, T),
    _one("cumsum_static_axis", lambda x: x.cumsum(2), SEQ, T),
    _one("where", lambda x: torch.where(x > 0, x, x * 0.1), SEQ, T),
    _two("einsum", lambda x, y: torch.einsum("btd,bsd->bts", x, y), SEQ, (2, "b", 8), BT),
    _two("matmul_broadcast", lambda x, y: x @ y, ("b", "t", 8), (8, 3), BT),
    _two("addmm", lambda x, y: torch.addmm(y[0], x, y), ("t", 8), (8, 8), T),
    _one(
        "channels_last",
        lambda x, c: c(x.permute(0, 3, 1, 2)),
        (1, "h", "w", 3),
        HW,
        lambda: [nn.Conv2d(3, 4, 3, 2)],
    ),
    _one("two_outputs", lambda x: (x.amax(1), x[:, 1:] * 2.0), SEQ, T),
]

# Right at every size, whether or not a part stays on the CPU.
OTHERS = [
    _one("mean_rank_five", lambda x: x[None] - x[None].mean(1, True), (2, 3, "h", "w"), HW),
    _one("pool_after_size", lambda x: F.avg_pool2d(x * x.shape[2] - x.mean(1, True), 2, 1, 1), IMAGE, HW),
    _layers(
        "ceil_pool_of_one_parity", lambda: [nn.MaxPool2d(1, 2, ceil_mode=True)], (1, 2, ("h", 3, 2), "w"), HW
    ),
    _one(
        "linear_on_a_size_that_is_constant",
        lambda x, f: f(F.interpolate(x.sort(1).values, scale_factor=2.0).reshape(-1, x.shape[0])),
        (2, 3, ("h", 1, 1), ("h", 1, 1)),
        {"h": (4, 9)},
        lambda: [nn.Linear(2, 2)],
    ),
    _layers("instance_norm", lambda: [nn.InstanceNorm2d(3)], IMAGE, HW),
    _layers("global_pool_1d", lambda: [nn.AdaptiveAvgPool1d(1)], (1, 3, "t"), T),
    _one("index_from_end", lambda x: x[:, torch.tensor([0, -1], dtype=torch.int32)] * 2.0, SEQ, T),
    _one("copy_of_booleans", lambda x: (x * 2.0).copy_(x > 0) * 3.0, SEQ, T),
    _one("narrow", lambda x: x.narrow(1, 1, x.shape[1] - 2) * 2.0, SEQ, T),
    _layers("conv_same_even", lambda: [nn.Conv2d(3, 4, 4, padding="same")], IMAGE, HW, shift=1.5),
    _layers("avgpool_1d", lambda: [nn.AvgPool1d(3, 2, 1)], (1, 3, "t"), T, shift=3.0),
    _one("causal_mask", _causal, SEQ, T),
    _one("tril", lambda x: (x @ x.transpose(1, 2)).tril(), SEQ, T),
    _one("causal_attention", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), SEQ, T),
    _one("root_of_size", lambda x: x / x.shape[1] ** 0.5, SEQ, T),
    _one("inverse_size", lambda x: x * (1.0 / x.shape[1]), SEQ, T),
    _one("compare_size", lambda x: x * (x * 20.0 > x.shape[1]), SEQ, T),
    _one("clamp_to_size", lambda x: (x * 20.0).clamp(max=x.shape[1]) + 1.0, SEQ, T),
    _one("eye", lambda x: x @ x.transpose(1, 2) + torch.eye(x.shape[1]), SEQ, T),
    _one("cumsum_dynamic_axis", lambda x: x.relu().cumsum(1) * 2.0, SEQ, T),
    _one("roll", lambda x: x.roll(2, 1) * 2.0, SEQ, T),
    _one("roll_static_axis", lambda x: x.roll(2, 2) * 2.0, SEQ, T),
    _one("unfold", lambda x: x.unfold(1, 3, 2) * 2.0, SEQ, {"t": (6, 24)}),
    _one("assign_slice", _assign_slice, SEQ, {"t": (6, 24)}),
    _one("assign_last", _assign_last, SEQ, T),
    _one("index_select", lambda x: x.index_select(1, torch.tensor([0, 2], dtype=torch.int32)) * 2.0, SEQ, T),
    _one("index_list", lambda x: x[:, [0, 3]] * 2.0, SEQ, T),
    _one("gather", lambda x: x.gather(2, x.argmax(2, keepdim=True)) * 2.0, SEQ, T),
    _one("topk", lambda x: x.topk(2, 1).values * 2.0, SEQ, T),
    _one("any", lambda x: x * (x > 1).any(1, keepdim=True), SEQ, T),
    _one("max_dim", lambda x: x.max(1).values * 2.0, SEQ, T),
    _one("prod", lambda x: x.tanh().prod(1), SEQ, T),
    _one("std", lambda x: x.std(1), SEQ, T),
    _one("normalize", lambda x: F.normalize(x, dim=1), SEQ, T),
    _one("repeat_interleave", lambda x: x.repeat_interleave(2, 1) * 2.0, SEQ, T),
    _one("data_dependent", lambda x: (x * 2.0)[x > 0].relu() + 1.0, SEQ, T),
    _one("item", lambda x: x.relu() * (x.sum() * 0.01).item() + 1.0, SEQ, T),
    _one("returns_size", lambda x: (x.relu() + 1.0, x.shape[1] * 2), SEQ, T),
    _one("may_be_empty", lambda x: torch.cat([x * 2.0, x[:, 4:]], 1), SEQ, {"t": (6, 24)}),
    _layers("maxpool_dilated", lambda: [nn.ReLU(), nn.MaxPool2d(2, 1, dilation=2)], IMAGE, HW),
    _layers("maxpool_dilated_batch", lambda: [nn.MaxPool2d(2, 1, dilation=2)], ("b", 3, 8, 8), {"b": (2, 8)}),
    _layers("avgpool_divisor", lambda: [nn.AvgPool2d(3, 2, 1, True, divisor_override=4)], IMAGE, HW),
    _layers("adaptive_pool", lambda: [nn.ReLU(), nn.AdaptiveAvgPool2d(3)], IMAGE, HW),
    _layers("adaptive_max_pool", lambda: [nn.ReLU(), nn.AdaptiveMaxPool2d(1)], IMAGE, HW),
    _layers("conv_transposed_1d", lambda: [nn.ConvTranspose1d(3, 2, 4, 2, 1)], (1, 3, "t"), T),
    _layers("upsample_fraction", lambda: [nn.ReLU(), nn.Upsample(scale_factor=1.5)], IMAGE, HW),
    _layers("upsample_to_size", lambda: [nn.ReLU(), nn.Upsample((12, 12), mode="bilinear")], IMAGE, HW),
    _layers("upsample_corners", lambda: [nn.ReLU(), nn.UpsamplingBilinear2d(scale_factor=2)], IMAGE, HW),
    _layers("downsample", lambda: [nn.ReLU(), nn.Upsample(scale_factor=0.5)], IMAGE, HW),
    _one("resize_back", lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:]) + x, IMAGE, HW),
    _layers("layer_norm_image", lambda: [nn.Conv2d(3, 4, 3, 2), nn.GroupNorm(1, 4)], IMAGE, HW),
    _tokens(
        "position_embedding",
        lambda ids, word, place: word(ids) + place(torch.arange(ids.shape[1])),
        lambda: [nn.Embedding(20, 8), nn.Embedding(24, 8)],
    ),
]

ALL = DELEGATED + OTHERS
