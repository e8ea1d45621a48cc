"""Long graphs of transposes, views, slices and forks, for the passes that move and cancel them.

The axes have one length, so that a wrong axis gives wrong numbers and still the right shape.
"""

import random

from tests.generated import steps
from tests.generated.graphs import Graph, grow, seeds
from tests.generated.programs import Program
from tests.generated.test_programs import check_program


def _permutation(draw, shape):
    return f"{{x}}.permute({draw.sample(range(len(shape)), len(shape))})"


def _convolution(draw, shape):
    """It brings a transpose before it and one after."""
    if len(shape) in (3, 4):
        return "{m}({x})", f"nn.Conv{len(shape) - 2}d({shape[1]}, {shape[1]}, 1)"
    return None


_fork = steps.along_axis(
    *("{x} * {x}.sigmoid()", "{x} - {x}.abs()", "torch.where({x} > 0, {x}, -{x})", "{x}.tanh() + {x}.relu()"),
    *("{x} * {y}.narrow({a}, 0, 1)", "{x} + {y}.select({a}, 0)", "{x} + {y}.transpose({a}, {b})"),
    "{x} * torch.linspace(1, 2, 4).view([4] + [1] * {i})",
)
_view = steps.along_axis(
    *("{x}.reshape(-1, 4)", "{x}.reshape(2, -1, 2)", "{x}.reshape(4, 1, -1)", "{x}.squeeze({a})"),
    *("{x}.narrow({a}, 1, 1)", "{x}.narrow({a}, 0, 2)", "{x}.unsqueeze({a})", "torch.cat([{x}, {x}], {a})"),
)
_WEIGHTS = {
    _permutation: 6,
    _convolution: 2,
    _fork: 5,
    _view: 5,
    steps.cut: 4,
    steps.reorder: 3,
    steps.extend: 1,
    steps.reduction: 2,
    steps.merge: 4,
    steps.elementwise: 4,
}


def draw_layouts(seed):
    draw = random.Random(f"layouts {seed}")
    ranges = draw.choice([{}, {}, {}, {"n": (4, 7)}])
    lengths = [4, 4, 4, 4, 1, *["n"] * 3 * len(ranges)]
    shape = (*draw.choices(lengths, k=draw.randint(1, 2)), 4, "n" if ranges else 4)
    shapes, kind = (shape,) * draw.randint(1, 2), draw.choice(["float", "float", "float", "int8"])
    blank = Program("", None, shapes, ranges, 0.3)
    samples = [blank.inputs(each) for each in blank.trial_sizes()]
    graph = grow(draw, Graph(list(shapes)), samples, draw.randint(6, 12), _WEIGHTS)
    return Program(f"{graph} in {kind}, {ranges}", graph.module, shapes, ranges, 0.3, kind=kind)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", seeds(metafunc.config), ids=lambda seed: f"{seed}-layouts")


def test_generated_layouts(executor, quick_observers, tally, seed):
    check_program(executor, tally, draw_layouts(seed), seed)
