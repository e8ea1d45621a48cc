"""Graphs drawn from a seed. Values have several readers, layers are shared, and inner values are returned."""

import contextlib
import math
import random
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from tests.generated.parts import NAMESPACE
from tests.generated.steps import LONG, WEIGHTS

_SHARED, _BRANCHING, _RETURNED = 0.3, 0.25, 0.15  # How often a layer is reused, and so on.


def seeds(config):
    """Those that pytest's command line asks for."""
    first = config.getoption("programs_seed")
    return range(first, first + config.getoption("programs"))


def _trained(source):
    """The layer, with statistics and gains such as training leaves, and now and then a dead channel."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(sum(source.encode()))
        layer = eval(source, NAMESPACE).eval()
        for each in layer.modules():
            if getattr(each, "running_var", None) is not None:
                each.running_mean.normal_(0, 0.3)
                each.running_var.uniform_(0.3, 2)
            if isinstance(each, nn.LayerNorm) or hasattr(each, "running_var"):
                each.weight.normal_(1, 0.4)
                each.bias.normal_(0, 0.3)
            elif getattr(each, "weight", None) is not None:
                each.weight.mul_(2)
                if len(each.weight) > 3 and torch.rand(()) < 0.2:
                    each.weight[1] = 0
    return layer


@dataclass(frozen=True)
class Graph:
    """The list ``v`` starts with the inputs, and each line appends to it. ``m`` holds the layers."""

    shapes: list
    layers: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def inputs(self, seed=0):
        generator = torch.Generator().manual_seed(seed)
        return tuple(torch.randn(shape, generator=generator) + 0.3 for shape in self.shapes)

    def module(self):
        return _Module(self).eval()


class _Module(nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.lines, self.outputs = graph.lines, graph.outputs
        self.layers = nn.ModuleList(map(_trained, graph.layers))

    def forward(self, x, y=None):
        values = [x] if y is None else [x, y]
        for line in self.lines:
            values.append(eval(line, {**NAMESPACE, "v": values, "m": self.layers}))
        return tuple(values[index] for index in self.outputs)


def input_shape(draw):
    batch, channels = draw.choice([1, 1, 2, 3]), draw.choice([2, 3, 4, 6, 8, 16, 20])
    height, width = draw.randint(5, 18), draw.randint(5, 18)
    if draw.random() < 0.08:
        long = LONG + draw.choice([-1, 0, 1, 500, 4465])
        return draw.choice([(1, long), (2, long), (long, 2), (1, 2, long), (1, long, 2), (1, 4, 130, 130)])
    images = [(batch, channels, height, width)] * 7
    signals = [(batch, channels, draw.choice([width, 40, 330])), (batch, height, channels)]
    return draw.choice([*images, *signals, (batch, draw.choice([2, 4]), draw.randint(4, 8), 7, 8)])


def _is_huge(line, values):
    """A product or a broadcast of two long axes would fill the memory before its size is known."""
    if values[0].numel() < LONG - 1 or "m[" in line:
        return False
    with contextlib.suppress(RuntimeError):
        return eval(line, {**NAMESPACE, "v": [each.to("meta") for each in values]}).numel() > 100 * LONG
    return False


def _result(line, values, layers):
    """None unless the line is valid, and its result is small enough to run and varies enough to tell."""
    try:
        if _is_huge(line, values):
            return None
        with torch.no_grad():
            result = eval(line, {**NAMESPACE, "v": values, "m": layers})
    except (RuntimeError, IndexError, ValueError, AssertionError):
        return None
    if not 1 <= result.dim() <= 5 or not 2 <= result.numel() <= max(30_000, 2 * values[0].numel()):
        return None
    finite = result[~result.isinf()]  # A NaN stays, and fails the comparison.
    return result if len(finite) > 1 and finite.std() > 0.02 * finite.abs().max() > 0 else None


def _results(line, runs, layers):
    """The line's result in each run; None unless all are valid and torch can export their sizes."""
    results = []
    for values in runs:
        if (result := _result(line, values, layers)) is None:
            return None
        results.append(result)
    # torch.export refuses a computed size that is 1 in some runs only, unless an input's size is 1 there too.
    fewest = min(values[0].shape.count(1) for values in runs)
    shapes = [x.shape for x, values in zip(results, runs, strict=True) if values[0].shape.count(1) == fewest]
    if len({len(each.shape) for each in results}) > 1:
        return None
    return results if all(max(sizes) == 1 or min(sizes) > 1 for sizes in zip(*shapes, strict=True)) else None


def draw_graph(seed, most_lines=7):
    """Lowering has a large fixed cost, so a graph of several branches tries more in its time than a chain."""
    draw = random.Random(seed)
    shape = input_shape(draw)
    graph = Graph([shape] * draw.choice([1, 1, 1, 2]))
    length = 3 if math.prod(shape) >= LONG - 1 else draw.randint(3, most_lines)
    return grow(draw, graph, [graph.inputs()], length, WEIGHTS)


def grow(draw, graph, samples, length, weights):
    """Gives ``graph`` its lines and outputs. Each line is valid for all the ``samples``."""
    runs, layers = list(map(list, samples)), []
    values = runs[0]
    while len(graph.lines) < length:
        x = draw.randrange(len(values)) if draw.random() < _BRANCHING else len(values) - 1
        (step,) = draw.choices(list(weights), list(weights.values()))
        if not (drawn := step(draw, tuple(values[x].shape))):
            continue
        template, source = (drawn, None) if isinstance(drawn, str) else drawn
        is_new = source is not None and not (layers and draw.random() < _SHARED)
        m = len(layers) if is_new else draw.randrange(len(layers) or 1)
        known = [*layers, _trained(source)] if is_new else layers
        others = draw.sample(range(len(values)), len(values)) if "{y}" in template else [None]
        for y in sorted(others, key=lambda other: other == x):
            line = template.format(x=f"v[{x}]", y=f"v[{y}]", m=f"m[{m}]")
            if results := _results(line, runs, known):
                for run, result in zip(runs, results, strict=True):
                    run.append(result)
                layers = known
                graph.lines.append(line)
                if is_new:
                    graph.layers.append(source)
                break
    inputs, text = len(graph.shapes), " ".join(graph.lines)
    unread = [index for index in range(len(values)) if f"v[{index}]" not in text]
    inner = [index for index in range(inputs, len(values)) if draw.random() < _RETURNED]
    return replace(graph, outputs=sorted({index for index in unread + inner if index >= inputs}))
