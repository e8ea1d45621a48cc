"""The operators of generated graphs. A step draws one line of source that reads the value ``{x}``.

It gets the random source and that value's shape. It returns the line, or the line and the layer that it calls
as ``{m}``, or None if the shape does not suit it. ``{y}`` is an earlier value with which the line is valid.
"""

LONG = 65_536


def _per_axis(draw, rank, choices):
    """Mostly the same on every axis, as in real networks."""
    if draw.random() < 0.6:
        return (draw.choice(choices),) * rank
    return tuple(draw.choice(choices) for _ in range(rank))


def _activated(draw, line):
    return draw.choice(["{}", "{}", "{}.relu()", "{}.relu()", "F.relu6({})", "F.silu({})"]).format(line)


def _groups(draw, channels):
    """Groups and output channels: dense, depthwise, depthwise with a multiplier, or grouped."""
    divisors = [each for each in (2, 3, 4) if channels % each == 0] or [1]
    groups = draw.choice([1, 1, 1, channels, draw.choice(divisors)])
    return groups, groups * draw.choice([1, 1, 2] if groups == channels > 1 else [1, 2, 4, 5, 16, 24, 40])


def convolution(draw, shape):
    if not 1 <= (rank := len(shape) - 2) <= 3 or shape[1] > 160:
        return None
    kernel = _per_axis(draw, rank, [1, 1, 2, 3, 3, 3, 5] + [7, 11] * (rank < 3))
    stride = _per_axis(draw, rank, [1, 1, 1, 1, 2, 2, 3, 4, 5])
    dilation = _per_axis(draw, rank, [1] * 7 + [2, 3, 4])
    same = tuple(size // 2 * gap for size, gap in zip(kernel, dilation, strict=True))
    padding = draw.choice([same, same, (0,) * rank, _per_axis(draw, rank, [0, 1, 2, 3])])
    if rank < 3 and draw.random() < 0.1:
        padding = tuple(draw.sample([draw.choice([33, 64, 127, 128, 130, 260]), 1][:rank], rank))
    groups, channels = _groups(draw, shape[1])
    arguments = f"{shape[1]}, {channels}, {kernel}, {stride}, {padding}, {dilation}, {groups}"
    layer = f"nn.Conv{rank}d({arguments}, {draw.random() < 0.7})"
    if draw.random() < 0.25:
        layer = f"nn.Sequential({layer}, nn.BatchNorm{rank}d({channels}))"
    return _activated(draw, "{m}({x})"), layer


def transposed_convolution(draw, shape):
    if not 1 <= (rank := len(shape) - 2) <= 2 or shape[1] > 160:
        return None
    kernel, stride = _per_axis(draw, rank, [1, 2, 3, 4]), _per_axis(draw, rank, [1, 2, 2, 2, 3])
    padding = tuple(draw.randint(0, size // 2) for size in kernel)
    extra = tuple(draw.randrange(each) for each in stride)
    groups, channels = _groups(draw, shape[1]) if shape[1] < 9 else (1, 4)
    arguments = f"{shape[1]}, {channels}, {kernel}, {stride}, {padding}, {extra}, {groups}"
    return _activated(draw, "{m}({x})"), f"nn.ConvTranspose{rank}d({arguments})"


def pool(draw, shape):
    if not 1 <= (rank := len(shape) - 2) <= 2:
        return None
    kernel = _per_axis(draw, rank, [2, 2, 3, 3, 5, 9, 13] + [300] * (rank == 1))
    stride = _per_axis(draw, rank, [1, 1, 2, 2, 3, 4])
    padding = draw.choice([tuple(size // 2 for size in kernel), (0,) * rank])
    window, ceil_mode = f"{{x}}, {kernel}, {stride}, {padding}", draw.random() < 0.2
    return draw.choice(
        [
            f"F.max_pool{rank}d({window}, ceil_mode={ceil_mode})",
            f"F.max_pool{rank}d({window})",
            f"F.avg_pool{rank}d({window}, {ceil_mode}, False)",
            f"F.avg_pool{rank}d({window}, {ceil_mode}, True)",
            f"F.adaptive_avg_pool{rank}d({{x}}, {draw.randint(1, 3)})",
        ]
    )


def layer(draw, shape):
    if shape[-1] > 400:
        return None
    linear = f"nn.Linear({shape[-1]}, {draw.choice([3, 8, 20, 48, shape[-1]])}, {draw.random() < 0.7})"
    if draw.random() < 0.8 or shape[-1] < 4:
        return _activated(draw, "{m}({x})"), linear
    return "{m}({x})", f"nn.LayerNorm({shape[-1]})"


def image(draw, shape):
    if len(shape) != 4:
        return None
    pads = tuple(draw.randint(0, 2) for _ in range(4))
    return draw.choice(
        [
            f"F.pad({{x}}, {pads}, {draw.choice(['reflect', 'replicate'])!r})",
            f"F.interpolate({{x}}, scale_factor={draw.choice([2, 2, 3, 4])})",
            f"F.interpolate({{x}}, scale_factor=2, mode='bilinear', align_corners={draw.random() < 0.5})",
            "F.pixel_shuffle({x}, 2)",
            "{x}[..., 1:-1, 1:-1]",
            "{x} * {x}.mean((2, 3), True).sigmoid()",
            ("{m}({x})", f"nn.BatchNorm2d({shape[1]})"),
        ]
    )


def along_axis(*templates):
    """``a`` and ``b`` are axes, and ``at`` indexes up to ``a``. ``i`` and ``j`` are small, ``n`` is half."""

    def step(draw, shape):
        a, b = (draw.randrange(len(shape)) for _ in range(2))
        if max(shape) >= LONG and draw.random() < 0.6:
            a = shape.index(max(shape))
        return draw.choice(templates).format(
            a=a,
            b=b,
            at=":, " * a,
            i=draw.randint(0, 2),
            j=draw.randint(1, 3),
            n=shape[a] // 2,
            pads=(0, 0) * (len(shape) - 1 - a),
            picks=[draw.randrange(shape[a]) for _ in range(3)],
            x="{x}",
            y="{y}",
        )

    return step


cut = along_axis(
    *("{x}[{at}{j}:]", "{x}[{at}:-{j}]", "{x}[{at}{j}:-{j}]", "{x}[{at}{i}::2]", "{x}[{at}{n}:]"),
    *("{x}.select({a}, {i} - 1)", "{x}.chunk(2, {a})[{i} % 2]"),
)
reorder = along_axis(
    *("{x}.transpose({a}, {b})", "{x}.movedim({a}, {b})", "{x}.flip({a})", "{x}.roll({j}, {a})"),
    *("{x}.flatten({a}, {b})", "{x}.unsqueeze({a})", "{x}.unflatten({a}, (2, -1))", "{x}.flatten(1)"),
    "{x}.index_select({a}, torch.tensor({picks}, dtype=torch.int32))",
)
extend = along_axis(
    *("F.pad({x}, {pads} + ({i}, {j}))", "F.pad({x}, {pads} + ({j}, {i}), value=0.5)"),
    *("F.pad({x}, {pads} + (130, {i}))", "{x}.repeat_interleave(2, {a})", "torch.stack([{x}, {y}], {a})"),
)
reduction = along_axis(
    *("{x}.sum({a})", "{x}.sum({a}, True)", "{x}.mean({a}, True)", "{x}.amax({a}, True)", "{x}.amin({a})"),
    *("{x}.softmax({a})", "{x}.softmax(-1)", "{x} - {x}.mean({a}, True)", "{x} - {x}.amax({a}, True)"),
)
merge = along_axis(
    *("{x} + {y}", "({x} + {y}).relu()", "{y} - {x}", "{x} * {y}", "torch.maximum({x}, {y})"),
    *("torch.cat([{y}, {x}], 1)", "torch.cat([{x}, {y}], {a})", "torch.cat([{y}, {x}.relu(), {x}], {a})"),
    *("{x} @ {y}.transpose(-1, -2)", "{x}[{at}1:] - {x}[{at}:-1]", "F.glu({x}, {a})"),
    "torch.where({y} > 0.25, {x}, {y})",
)
elementwise = along_axis(
    *("{x}.relu()", "{x}.sigmoid()", "{x}.tanh()", "{x} * 0.5 + 1.0", "{x}.clamp(-1.0, 0.5)", "{x}.abs()"),
    *("-{x}", "F.gelu({x})", "F.hardswish({x})", "F.leaky_relu({x}, 0.1)", "{x} * {x}"),
)

WEIGHTS = {
    convolution: 10,
    transposed_convolution: 2,
    pool: 5,
    layer: 3,
    image: 3,
    cut: 8,
    reorder: 5,
    extend: 2,
    reduction: 5,
    merge: 9,
    elementwise: 4,
}
