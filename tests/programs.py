"""Dynamic programs drawn from a seed: random operators, ranges and derived dimensions."""

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from tests.corpus import Case


class Attend(nn.Module):
    def __init__(self, width, mask):
        super().__init__()
        self.parts, self.mask = nn.ModuleList(nn.Linear(width, 4) for _ in range(3)), mask

    def forward(self, x):
        index = torch.arange(x.shape[-2])
        mask = index[None] <= index[:, None] + 1 if self.mask == "band" else None
        return F.scaled_dot_product_attention(
            *(f(x) for f in self.parts), mask, is_causal=self.mask == "causal"
        )


class Remember(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.full((1,), 0.25))

    def forward(self, x):
        y = x + self.level
        self.level.mul_(0.5).add_(x.flatten().amax(0, True))
        return y


def write(x, axis, start):
    y = x.clone()
    y.narrow(axis, start, 1).mul_(-0.5)
    return y


def places(x, axis):
    """The positions along an axis, in int64, shaped to broadcast."""
    return torch.arange(x.shape[axis]).view([-1 if each == axis else 1 for each in range(x.dim())])


NAMESPACE = {"torch": torch, "F": F, "nn": nn} | {
    each.__name__: each for each in (Attend, Remember, write, places)
}


class Program(nn.Module):
    """Runs lines of source. ``x`` is the latest value, ``v`` holds them all and ``m`` is the line's layer."""

    def __init__(self, lines, dtype=torch.float32):
        super().__init__()
        self.lines = [line for line, _ in lines]
        self.layers = nn.ModuleList(eval(layer, NAMESPACE) for _, layer in lines)
        self.to(dtype)

    def values(self, x):
        values = [x]
        for line, layer in zip(self.lines, self.layers, strict=True):
            values.append(eval(line, {**NAMESPACE, "x": values[-1], "v": values, "m": layer}))
        return values

    def forward(self, x):
        return self.values(x)[-1]


def _window(draw):
    kernel = draw.randint(1, 4)
    return kernel, draw.randint(1, 3), draw.randint(0, kernel // 2)


def _convolution(draw, shape, earlier):
    if len(shape) not in (3, 4) or shape[1] is None:
        return None
    kernel, stride, _ = _window(draw)
    padding, dilation = draw.randint(0, 2), draw.choice([1, 1, 2])
    channels, groups = draw.choice([(2, 1), (4, 1), (shape[1], shape[1])])
    if len(shape) == 4 and draw.randint(0, 5) == 5:
        window = f"{kernel}, {stride}, {min(padding, kernel - 1)}, dilation={dilation}"
        return "m(x)", f"nn.ConvTranspose2d({shape[1]}, 2, {window})"
    arguments = f"{shape[1]}, {channels}, {kernel}, {stride}, {padding}, {dilation}, {groups}"
    return draw.choice(["m(x)", "m(x).relu()"]), f"nn.Conv{len(shape) - 2}d({arguments})"


def _pool(draw, shape, earlier):
    if len(shape) not in (3, 4):
        return None
    window, ceil_mode, rank = "{}, {}, {}".format(*_window(draw)), draw.random() < 0.5, len(shape) - 2
    if draw.random() < 0.5:
        return f"F.max_pool{rank}d(x, {window}, ceil_mode={ceil_mode})"
    return f"F.avg_pool{rank}d(x, {window}, {ceil_mode}, {draw.random() < 0.5})"


def _layer(draw, shape, earlier):
    if shape[-1] is None:
        return None
    linear = f"nn.Linear({shape[-1]}, {draw.randint(2, 5)}, {draw.random() < 0.5})"
    return "m(x)", draw.choice([linear, linear, f"nn.LayerNorm({shape[-1]})"])


def _along_axis(*templates):
    def step(draw, shape, earlier):
        a, b = (draw.randint(0, len(shape) - 1) for _ in range(2))
        i, j = draw.randint(0, 2), draw.randint(1, 3)
        pads = (0, 0) * (len(shape) - 1 - a)
        return draw.choice(templates).format(a=a, b=b, i=i, j=j, at=":, " * a, pads=pads)

    return step


def _image(draw, shape, earlier):
    if len(shape) != 4:
        return None
    pads = tuple(draw.randint(0, 2) for _ in range(4))
    mode = draw.choice(["reflect", "replicate", "circular"])
    lines = [
        f"F.pad(x, {pads}, {mode!r})",
        "F.interpolate(x, scale_factor=2.0)",
        "F.adaptive_avg_pool2d(x, 1)",
        f"F.adaptive_{draw.choice(['avg', 'max'])}_pool2d(x, ({draw.randint(1, 3)}, {draw.randint(1, 3)}))",
        f"F.interpolate(x, size=({draw.randint(3, 9)}, 5), mode={draw.choice(['nearest', 'bilinear'])!r})",
        "F.interpolate(x, scale_factor=2, mode='bilinear', align_corners=True)",
        f"F.interpolate(x, size=({draw.randint(3, 9)}, 5), mode='bicubic')",
        f"F.unfold(x, 2, padding={draw.randint(0, 1)}, stride={draw.randint(1, 2)})",
        "F.instance_norm(x)",
        f"F.max_pool2d(x, 2, {draw.randint(1, 2)}, 1, 2)",
    ]
    return draw.choice([*lines, "F.pixel_shuffle(x, 2)"])


def _merge(draw, shape, earlier):
    other = f"v[{draw.choice(earlier)}]"
    axis = draw.randint(0, len(shape) - 1)
    lines = [f"x + {other}", f"x * {other}", f"torch.maximum(x, {other})", f"torch.cat([{other}, x], {axis})"]
    return draw.choice([*lines, f"x @ {other}.transpose(-1, -2)"])


def _attention(draw, shape, earlier):
    mask = draw.choice([None, "causal", "band"])
    return shape[-1] and len(shape) in (3, 4) and ("m(x)", f"Attend({shape[-1]}, {mask!r})")


STEPS = [
    _attention,
    lambda *_: ("m(x)", "Remember()"),
    _along_axis("x.cumsum({a})", "x.roll({j}, {a})", "write(x, {a}, {i})", "x[{at}x.shape[{a}] // 2 :]"),
    _along_axis(
        "torch.where(places(x, {a}) < x.shape[{a}] / 2, x, -x)",
        "x.masked_fill(places(x, {a}) > {j}, -torch.inf).softmax({a})",
        "x + (places(x, {a}) * 2 - {j}).to(x.dtype) * 0.125",
        "x.index_select({a}, x.shape[{a}] - 1 - places(x, {a}).flatten())",
        "x.tril({i} - 1)",
    ),
    _along_axis(
        "torch.where((places(x, {a}) - {j}).abs() <= {i}, x, -x)",
        "x * (places(x, {a}) // {j} % 2 == 0)",
        "x.index_select({a}, (places(x, {a}).flatten() * 0.7).long().clamp(0, {i}))",
        "x * (places(x, {a}) * 0.3).cos().to(x.dtype)",
        "x + (places(x, {a}) / x.shape[{a}]).to(x.dtype)",
    ),
    _along_axis(
        "x.unfold({a}, 2, {j})",
        "torch.tensor_split(x, [{j}], {a})[0]",
        "torch.rsub(x, x.tanh(), alpha={j})",
        "torch.addcmul(x, x, x.tanh())",
    ),
    _along_axis("x.square()", "F.mish(x)", "x.std({a}, keepdim=True)"),
    _convolution,
    _convolution,
    _pool,
    _pool,
    _layer,
    _image,
    _merge,
    _along_axis("x.transpose({a}, {b})", "x.movedim({a}, {b})", "x.flip({a})"),
    _along_axis(
        "x.flatten({a}, {b})", "x.unsqueeze({a})", "x.reshape(-1, x.shape[{a}])", "x.unflatten({a}, (2, -1))"
    ),
    _along_axis("x[{at}{i}:]", "x[{at}:-{j}]", "x[{at}{i}::{j}]", "x[{at}-{j}:]", "x.select({a}, {i} - 2)"),
    _along_axis("x.sum({a})", "x.mean({a})", "x.mean(({a},), True)", "x.amax({a}, True)", "x.softmax({a})"),
    _along_axis("F.pad(x, {pads} + ({i}, {j}), value=0.5)", "torch.cat([x, x.relu()], {a})"),
    _along_axis(
        "x / x.shape[{a}]", "x + torch.full_like(x, 0.5)", "x - x.mean({a}, True)", "x * x.shape[{a}]"
    ),
    _along_axis(
        "x.relu()", "x.sigmoid()", "x * 0.5 + 1.0", "x.clamp(-1.0, 0.5)", "x.abs()", "x.sort({a}).values"
    ),
]


def _input(draw):
    ranges = {}

    def dynamic(name):
        low = draw.choice([1, 1, 2, 4, 5, 6, 7, 8, 9])
        ranges.setdefault(name, (low, low + draw.randint(4, 14)))
        return draw.choice([name, name, name, (name, 1, 1), (name, 2, 0), (name, 3, 2)])

    batch = draw.choice([1, 2, "b"])
    if batch == "b":
        ranges["b"] = (draw.choice([1, 2]), 5)
    channels = draw.choice([2, 3, 4])
    layout = draw.choice(["image", "image", "signal", "sequence"])
    if layout == "image":
        return (batch, channels, dynamic("h"), dynamic(draw.choice("wwh"))), ranges
    return (
        (batch, channels, dynamic("t")) if layout == "signal" else (batch, dynamic("t"), channels)
    ), ranges


def _shapes(lines, probes):
    """For each value, its shape at each probe; None if the program is invalid or degenerate at one."""
    try:
        with torch.no_grad():
            module = Program(lines)
            runs = [[tuple(value.shape) for value in module.values(x)] for x in probes]
    except (RuntimeError, IndexError, ValueError):
        return None
    shapes = list(zip(*runs, strict=True))
    if not 1 <= len(shapes[-1][0]) <= 5 or not all(0 < math.prod(shape) < 100_000 for shape in shapes[-1]):
        return None
    # torch.export refuses a computed dimension that is 1 at some sizes only.
    columns = zip(*shapes[-1], strict=True)
    return shapes if all(len(set(sizes)) == 1 or min(sizes) > 1 for sizes in columns) else None


@dataclass(frozen=True)
class Drawn(Case):
    dtype: torch.dtype = torch.float32
    is_unbounded: bool = False

    def inputs(self, sizes):
        return tuple(x.to(self.dtype) for x in super().inputs(sizes))

    def example_sizes(self):
        return {name: max(size, 2) for name, size in super().example_sizes().items()}

    def dynamic_shapes(self):
        if not self.is_unbounded:
            return super().dynamic_shapes()
        return (dict.fromkeys(super().dynamic_shapes()[0], torch.export.Dim.AUTO),)


def _is_finite(lines, case, sizes):
    try:
        with torch.no_grad():
            values = Program(lines).values(case.inputs(sizes)[0])
    except (RuntimeError, IndexError, ValueError):
        return False
    return all(each.numel() and each.isfinite().all() for each in values)


def program(number):
    """A ``Case`` of up to six operators, whose name is its source; and whether to quantize it."""
    draw = random.Random(number)
    torch.manual_seed(number)
    shape, ranges = _input(draw)
    shift, is_quantized = draw.choice([0.0, 1.5, -3.0]), draw.random() < 0.35
    blank = Drawn("", nn.Identity, (shape,), ranges, shift)
    probes = [
        blank.inputs({name: max(size, 2) for name, size in each.items()})[0] for each in blank.trial_sizes()
    ]
    lines, shapes = [], [tuple(tuple(x.shape) for x in probes)]
    length = draw.randint(2, 6)
    while len(lines) < length:
        latest = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes[-1], strict=True)]
        earlier = [index for index, each in enumerate(shapes) if each == shapes[-1]]
        line = draw.choice(STEPS)(draw, latest, earlier)
        line = (line, "nn.Identity()") if isinstance(line, str) else line
        is_valid = line and all(_is_finite([*lines, line], blank, each) for each in blank.trial_sizes())
        if is_valid and (extended := _shapes([*lines, line], probes)):
            lines, shapes = [*lines, line], extended
    dtype = torch.float16 if not is_quantized and draw.random() < 0.1 else torch.float32
    is_unbounded = draw.random() < 0.1
    name = f"{lines} on {dtype} {shape} in {ranges}{' with no maximum' * is_unbounded} + {shift}"
    return Drawn(
        name, lambda: Program(lines, dtype), (shape,), ranges, shift, {}, dtype, is_unbounded
    ), is_quantized
