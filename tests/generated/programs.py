"""Generated graphs with what a lowering needs besides: ranges of sizes, and float, half, int8 or int16."""

import random
from dataclasses import dataclass, replace

import torch

from tests import harness
from tests.corpus import Case
from tests.generated import program_steps
from tests.generated.graphs import Graph, grow, input_shape
from tests.generated.steps import LONG

_KINDS = {"float": 9, "half": 1, "int8": 7, "int16": 3}
_GENEROUS = 0.2  # The share of bounded dynamic programs that declare a maximum far above their sizes.
_TARGETS = {"int8": harness.INT8, "int16": harness.INT16}


@dataclass(frozen=True)
class Program(Case):
    kind: str = "float"
    is_unbounded: bool = False
    declared_maximum: int = 0  # Users declare far more than they calibrate on. It is not run.
    has_state: bool = False

    @property
    def target(self):
        return _TARGETS.get(self.kind, harness.FLOAT)

    def inputs(self, sizes):
        """The same for each call with these sizes: the graph is known to give no NaN for them."""
        with torch.random.fork_rng():
            torch.manual_seed(sum(sizes.values()))
            return tuple(x.half() if self.kind == "half" else x for x in super().inputs(sizes))

    def example_sizes(self):
        return {name: max(size, 2) for name, size in super().example_sizes().items()}

    def dynamic_shapes(self):
        ranges = {name: (low, max(high, self.declared_maximum)) for name, (low, high) in self.ranges.items()}
        shapes = Case.dynamic_shapes(replace(self, ranges=ranges))
        return (
            tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in shapes)
            if self.is_unbounded
            else shapes
        )


def _dynamic_shape(draw):
    """A shape as ``Case`` writes it, and its ranges. A few of those pass 256 or 65,536."""
    if (chance := draw.random()) < 0.1:
        middle = LONG if chance < 0.03 else 256
        ranges = {"t": (draw.choice([4, middle - 6]), middle + draw.randint(1, 60))}
        return draw.choice([(2, "t"), (1, 2, "t"), (1, "t", 2)]), ranges
    ranges = {}

    def dynamic(name):
        low = draw.choice([1, 1, 2, 4, 5, 6, 7, 8, 9])
        ranges.setdefault(name, (low, low + draw.randint(4, 14)))
        return draw.choice([name, name, name, (name, 1, 1), (name, 2, 0), (name, 3, 2)])

    batch, channels = draw.choice([1, 2, "b"]), draw.choice([2, 3, 4, 6])
    if batch == "b":
        ranges["b"] = (draw.choice([1, 2]), 5)
    layout = draw.choice(["image", "image", "signal", "sequence"])
    if layout == "image":
        return (batch, channels, dynamic("h"), dynamic(draw.choice("wwh"))), ranges
    return (
        (batch, channels, dynamic("t")) if layout == "signal" else (batch, dynamic("t"), channels)
    ), ranges


def kind_of(seed):
    """The number format, and whether the program is static, as a third are."""
    draw = random.Random(f"kind {seed}")
    return draw.choices(list(_KINDS), list(_KINDS.values()))[0], seed % 3 == 2


def draw_program(seed):
    """A ``Case`` of two to six lines, whose name is its source."""
    draw, (kind, is_static) = random.Random(f"program {seed}"), kind_of(seed)
    shape, ranges = (input_shape(draw), {}) if is_static else _dynamic_shape(draw)
    shapes, shift = (shape,) * draw.choice([1, 1, 1, 2]), draw.choice([0.0, 0.3, 1.5, -3.0])
    blank = Program("", None, shapes, ranges, shift)
    samples = [blank.inputs(each) for each in blank.trial_sizes()]
    weights = program_steps.WEIGHTS | {
        program_steps.state: 2,
        program_steps.infinities: 3 if kind == "float" else 0,
    }
    is_long = any(each[0].numel() >= LONG - 1 for each in samples)
    graph = grow(draw, Graph(list(shapes)), samples, 2 if is_long else draw.randint(2, 6), weights)
    is_unbounded = bool(ranges) and draw.random() < 0.1
    maxima = [256, 2048] if "h" in ranges else [4096, 30_000, 100_000, 2_000_000]
    declared = draw.choice(maxima) if ranges and not is_unbounded and draw.random() < _GENEROUS else 0
    remark = " with no maximum" if is_unbounded else f" declared up to {declared}" if declared else ""
    name = f"{graph} + {shift} in {kind}, {ranges}{remark}"

    def build():
        return graph.module().to(torch.float16 if kind == "half" else torch.float32)

    has_state = "Remember()" in graph.layers
    options = {"is_unbounded": is_unbounded, "declared_maximum": declared, "has_state": has_state}
    return Program(name, build, shapes, ranges, shift, kind=kind, **options)
