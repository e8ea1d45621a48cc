"""A GELU or SiLU that is spelled out, such as ``0.5 * x * (1 + tanh(0.798 * (x + 0.044715 * x**3)))``
-> one ``gelu`` or ``silu``

Each step of the formula would be rounded, and the cube alone takes more than 16 bits. Models order the
factors in many ways, so a formula is recognized by its values. It may only use smooth operators, and so
cannot depart from the function between the points at which they are compared.
"""

import functools
from typing import Any

import torch
from torch.fx import Node, map_arg

from arm_passes.passes.accuracy.attributes import number_of
from arm_passes.passes.base.nodes import aten, dtype_of, is_float, operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.upstream.torch_private import real_tensors

_SMOOTH = {"add", "div", "erf", "erfc", "exp", "mul", "neg", "pow", "reciprocal", "rsub", "sigmoid", "sub"}
_SMOOTH |= {"tanh"}
_FUNCTIONS: tuple[tuple[Any, dict[str, str]], ...] = (
    (aten.gelu.default, {}),
    (aten.gelu.default, {"approximate": "tanh"}),
    (aten.silu.default, {}),
)
_MOST_OPERATORS = 12
_TOLERANCE = 2e-6  # Admits constants that are written with six digits.


def _variables(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if number_of(each) is None]


def _is_smooth(node: Node) -> bool:
    return operator_of(node) in _SMOOTH and is_float(node) and not node.kwargs.get("rounding_mode")


def _formula(result: Node) -> tuple[Node, list[Node]] | None:
    """The nearest tensor that alone determines ``result``, and the operators between them, in order."""
    steps, sources = [result], set(_variables(result))
    while len(sources) > 1 and len(steps) < _MOST_OPERATORS and _is_smooth(latest := max(sources)):
        steps.append(latest)
        sources = sources - {latest} | set(_variables(latest))
    if len(sources) != 1:
        return None
    return sources.pop(), steps[::-1]


def _scaled_formula(result: Node) -> tuple[Node, list[Node]] | None:
    """The same, where the last step may have one variable, as in ``(x * (1 + erf(...))) * 0.5``."""
    found = _formula(result)
    if found and len(found[1]) == 1 and _is_smooth(found[0]) and (inner := _formula(found[0])):
        return inner[0], [*inner[1], result]
    return found


@functools.cache
def _points() -> torch.Tensor:
    far = torch.logspace(1, 5, 65, dtype=torch.float64)
    return torch.cat([-far, torch.linspace(-10, 10, 1001, dtype=torch.float64), far])


def _values(source: Node, steps: list[Node]) -> torch.Tensor:
    known = {source: _points()}

    def value_of(node: Node) -> torch.Tensor:
        return known[node] if node in known else torch.tensor(number_of(node), dtype=torch.float64)

    for step in steps:
        args, kwargs = map_arg((step.args, step.kwargs), value_of)
        known[step] = step.target(*args, **kwargs)  # type: ignore[operator]
    return known[steps[-1]]


class FuseActivationsPass(Respelling):
    """Replaces each formula in one tensor that computes a GELU or a SiLU."""

    targets = ("add", "div", "mul")

    def decide(self, node: Node) -> Answer:
        return REWRITE if _is_smooth(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if (found := _scaled_formula(node)) is None:
            return None
        source, steps = found
        if len(steps) < 2 or not is_float(source) or dtype_of(source) != dtype_of(node):
            return None
        with real_tensors():
            values = _values(source, steps)
            matches = [
                (target, options)
                for target, options in _FUNCTIONS
                if torch.allclose(values, target(_points(), **options), _TOLERANCE, _TOLERANCE)
            ]
        return build(matches[0][0], source, **matches[0][1]) if matches else None
