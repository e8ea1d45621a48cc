"""A Hypothesis strategy for dynamic programs: random operators, ranges and derived dimensions."""

import math

import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn

from tests.corpus import Case

NAMESPACE = {"torch": torch, "F": F, "nn": nn}


class Program(nn.Module):
    """Runs lines of source. ``x`` is the latest value, ``v`` holds them all and ``m`` is the line's layer."""

    def __init__(self, lines):
        super().__init__()
        self.lines = [line for line, _ in lines]
        self.layers = nn.ModuleList(eval(layer, NAMESPACE) for _, layer in lines)

    def values(self, x):
        values = [x]
        for line, layer in zip(self.lines, self.layers, strict=True):
            values.append(eval(line, {**NAMESPACE, "x": values[-1], "v": values, "m": layer}))
        return values

    def forward(self, x):
        return self.values(x)[-1]


def _window(draw):
    kernel = draw(st.integers(1, 4))
    return kernel, draw(st.integers(1, 3)), draw(st.integers(0, kernel // 2))


def _convolution(draw, shape, earlier):
    if len(shape) not in (3, 4) or shape[1] is None:
        return None
    kernel, stride, _ = _window(draw)
    padding, dilation = draw(st.integers(0, 2)), draw(st.sampled_from([1, 1, 2]))
    channels, groups = draw(st.sampled_from([(2, 1), (4, 1), (shape[1], shape[1])]))
    if len(shape) == 4 and draw(st.integers(0, 5)) == 5:
        return "m(x)", f"nn.ConvTranspose2d({shape[1]}, 2, {kernel}, {stride}, {min(padding, kernel - 1)})"
    arguments = f"{shape[1]}, {channels}, {kernel}, {stride}, {padding}, {dilation}, {groups}"
    return draw(st.sampled_from(["m(x)", "m(x).relu()"])), f"nn.Conv{len(shape) - 2}d({arguments})"


def _pool(draw, shape, earlier):
    if len(shape) not in (3, 4):
        return None
    window, ceil_mode, rank = "{}, {}, {}".format(*_window(draw)), draw(st.booleans()), len(shape) - 2
    if draw(st.booleans()):
        return f"F.max_pool{rank}d(x, {window}, ceil_mode={ceil_mode})"
    return f"F.avg_pool{rank}d(x, {window}, {ceil_mode}, {draw(st.booleans())})"


def _layer(draw, shape, earlier):
    if shape[-1] is None:
        return None
    linear = f"nn.Linear({shape[-1]}, {draw(st.integers(2, 5))}, {draw(st.booleans())})"
    return "m(x)", draw(st.sampled_from([linear, linear, f"nn.LayerNorm({shape[-1]})"]))


def _along_axis(*templates):
    def step(draw, shape, earlier):
        a, b = (draw(st.integers(0, len(shape) - 1)) for _ in range(2))
        i, j = draw(st.integers(0, 2)), draw(st.integers(1, 3))
        pads = (0, 0) * (len(shape) - 1 - a)
        return draw(st.sampled_from(templates)).format(a=a, b=b, i=i, j=j, at=":, " * a, pads=pads)

    return step


def _image(draw, shape, earlier):
    if len(shape) != 4:
        return None
    pads = tuple(draw(st.integers(0, 2)) for _ in range(4))
    mode = draw(st.sampled_from(["reflect", "replicate", "circular"]))
    lines = [
        f"F.pad(x, {pads}, {mode!r})",
        "F.interpolate(x, scale_factor=2.0)",
        "F.adaptive_avg_pool2d(x, 1)",
    ]
    return draw(st.sampled_from([*lines, "F.pixel_shuffle(x, 2)"]))


def _merge(draw, shape, earlier):
    other = f"v[{draw(st.sampled_from(earlier))}]"
    axis = draw(st.integers(0, len(shape) - 1))
    lines = [f"x + {other}", f"x * {other}", f"torch.maximum(x, {other})", f"torch.cat([{other}, x], {axis})"]
    return draw(st.sampled_from([*lines, f"x @ {other}.transpose(-1, -2)"]))


STEPS = [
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


@st.composite
def _input(draw):
    ranges = {}

    def dynamic(name):
        low = draw(st.integers(4, 9))
        ranges.setdefault(name, (low, low + draw(st.integers(4, 14))))
        return draw(st.sampled_from([name, name, name, (name, 1, 1), (name, 2, 0), (name, 3, 2)]))

    batch = draw(st.sampled_from([1, 2, "b"]))
    if batch == "b":
        ranges["b"] = (draw(st.sampled_from([1, 2])), 5)
    channels = draw(st.sampled_from([2, 3, 4]))
    layout = draw(st.sampled_from(["image", "image", "signal", "sequence"]))
    if layout == "image":
        return (batch, channels, dynamic("h"), dynamic(draw(st.sampled_from("wwh")))), ranges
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


@st.composite
def programs(draw):
    """A ``Case`` of up to six operators, whose name is its source."""
    shape, ranges = draw(_input())
    shift = draw(st.sampled_from([0.0, 1.5, -3.0]))
    blank = Case("", nn.Identity, (shape,), ranges)
    probes = [
        blank.inputs({name: max(size, 2) for name, size in each.items()})[0] for each in blank.trial_sizes()
    ]
    lines, shapes = [], [tuple(tuple(x.shape) for x in probes)]
    length = draw(st.integers(2, 6))
    for _ in range(4 * length):
        latest = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes[-1], strict=True)]
        earlier = [index for index, each in enumerate(shapes) if each == shapes[-1]]
        line = draw(st.sampled_from(STEPS))(draw, latest, earlier)
        line = (line, "nn.Identity()") if isinstance(line, str) else line
        if line and (extended := _shapes([*lines, line], probes)):
            lines, shapes = [*lines, line], extended
        if len(lines) == length:
            break
    try:
        Program(lines)(*blank.inputs({name: low for name, (low, _) in ranges.items()}))
    except IndexError:  # It indexes past a batch of one.
        ranges["b"] = (2, ranges["b"][1])
    return Case(f"{lines} on {shape} in {ranges} + {shift}", lambda: Program(lines), (shape,), ranges, shift)
