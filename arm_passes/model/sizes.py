"""The sizes that a program declares: its symbols, their ranges, and the input shapes they give."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from arm_passes.model.errors import UsageError
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.symbolic.declared import affine, declare_ranges, declared_range, shape_env_of
from arm_passes.symbolic.names import dimension_names, in_plain_words
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.torch_private import INPUT_CHECK, pytree

Sizes = dict[sympy.Symbol, int]


def expression(size: int | torch.SymInt) -> sympy.Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def value_at(size: Any, sizes: Mapping[Any, int]) -> Any:
    """A SymInt, SymFloat, SymBool or integer expression at ``sizes``; None if they leave it open."""
    expr, kind = (
        (size.node.expr, size.node.pytype) if isinstance(size, SYMBOLIC) else (sympy.sympify(size), int)
    )
    value = expr.xreplace({symbol: sympy.Integer(each) for symbol, each in sizes.items()})
    return None if getattr(value, "free_symbols", None) else kind(value)


def bind(dimensions: Sequence[tuple[sympy.Expr, int]]) -> Sizes:
    """The symbols that can be read off dimensions of known size; the first dimension to give one wins."""
    sizes: Sizes = {}
    for expr, size in dimensions:
        if form := affine(expr):
            sizes.setdefault(form[0], (size - form[2]) // form[1])
    return sizes


def user_placeholders(program: ExportedProgram) -> list[fx.Node]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _stand_in(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return example_value(value)
    make = torch.randn if value.is_floating_point() else torch.ones
    return make([example_value(size) for size in value.shape], dtype=value.dtype)


def example_inputs(program: ExportedProgram) -> list[Any]:
    """The flat inputs that ``program`` was exported with, or made-up ones if it has not kept them."""
    if program.example_inputs:
        return pytree.tree_leaves(program.example_inputs)
    return [_stand_in(node.meta.get("val")) for node in user_placeholders(program)]


class SizeSpace:
    """The input sizes that a program declares. Create it before lowering, since a guard can narrow them.

    ``dimensions`` maps each tensor input to its shape. A dynamic integer input counts as a shape of rank 1.
    ``ranges`` gives each symbol's least and greatest size, the latter None if unbounded.
    """

    def __init__(self, program: ExportedProgram, example: Sequence[Any]) -> None:
        placeholders = user_placeholders(program)
        self.names = [node.name for node in placeholders]
        self.dimensions: dict[str, tuple[sympy.Expr, ...]] = {}
        known: list[tuple[sympy.Expr, int]] = []
        for node, given in zip(placeholders, example, strict=True):
            value = node.meta.get("val")
            if isinstance(value, (torch.Tensor, torch.SymInt)):
                shape, actual = (value.shape, given.shape) if torch.is_tensor(value) else ([value], [given])
                self.dimensions[node.name] = tuple(map(expression, shape))
                known += zip(self.dimensions[node.name], actual, strict=True)
        self.example = bind(known)
        shape_env: Any = shape_env_of(program.graph_module)
        if self.example:
            declare_ranges(shape_env, program.range_constraints)
        self.ranges = {symbol: declared_range(symbol, shape_env) for symbol in self.example}
        self.dimension_names = dimension_names(program)
        self._inputs = list(example)
        # Dim.AUTO lets export assume more than ranges, such as an even size.
        self._assumptions = getattr(program.module(), INPUT_CHECK, None) if self.ranges else None

    @property
    def smallest(self) -> Sizes:
        return {symbol: low for symbol, (low, _) in self.ranges.items()}

    @property
    def smallest_shapes(self) -> Shapes:
        return self.shapes(self.smallest if self.admits(self.smallest) else self.example)

    @property
    def dynamic_inputs(self) -> list[str]:
        return [name for name, dims in self.dimensions.items() if any(each.free_symbols for each in dims)]

    def shapes(self, sizes: Sizes) -> Shapes:
        return {name: tuple(value_at(each, sizes) for each in dims) for name, dims in self.dimensions.items()}

    def elements(self, sizes: Sizes) -> int:
        """The number of elements in the largest input."""
        return max(map(math.prod, self.shapes(sizes).values()), default=0)

    def admits(self, sizes: Sizes) -> bool:
        """Whether ``sizes`` meets all that export assumed."""
        shapes = self.shapes(sizes)
        if any(size < 1 for name in self.dynamic_inputs for size in shapes[name]):
            return False
        if self._assumptions is None:
            return True
        inputs = list(self._inputs)
        for name, shape in shapes.items():
            index = self.names.index(name)
            inputs[index] = torch.empty(shape, device="meta") if torch.is_tensor(inputs[index]) else shape[0]
        try:
            self._assumptions(*inputs)
        except AssertionError:
            return False
        return True

    def describe_dimension(self, expr: sympy.Expr) -> str:
        """The sizes that ``expr`` can take, as in ``8..64`` or ``9..49 in steps of 2``."""
        if not (form := affine(expr)) or form[1] < 0:
            return in_plain_words(str(expr), self.dimension_names)
        symbol, scale, offset = form
        low, high = (None if end is None else scale * end + offset for end in self.ranges[symbol])
        return f"{low}..{'inf' if high is None else high}" + (f" in steps of {scale}" if scale != 1 else "")

    def describe(self, name: str) -> str:
        return f"{name} [{', '.join(map(self.describe_dimension, self.dimensions[name]))}]"

    def parse(self, text: str) -> Sizes:
        """The sizes that the shapes in ``text`` give."""
        return self.solve(self.read(text))

    def read(self, text: str) -> Shapes:
        """The shapes in ``name:1x3x8x8,other:1x8``. Without names, inputs count in order."""
        shapes: Shapes = {}
        listed = re.fullmatch(r"\s*([\w.]+\s*:)?\s*[(\[]?((\s*\d+\s*,)+\s*\d+)\s*[)\]]?\s*", text)
        if listed and (listed[1] or len(next(iter(self.dimensions.values()), ())) > 1):
            text = (listed[1] or "") + listed[2].replace(",", "x")  # One shape, as Python prints it.
        for position, part in enumerate(text.split(",")):
            name, _, dims = (each.strip() for each in part.rpartition(":"))
            if not re.fullmatch(r"(\d+(\s*x\s*\d+)*)?", dims := dims.lower().replace("\u00d7", "x")) or not (
                name or dims
            ):
                raise UsageError(f"cannot read the shape {text!r}; write it as in x:1x3x40x41")
            if not name and position >= len(self.dimensions):
                raise UsageError(
                    f"the shape {text!r} has too many parts; sizes are joined by x, as in 1x3x40x41"
                )
            name = self.tensor_name(name or str(position))
            if name in shapes:
                raise UsageError(
                    f"the shape {text!r} gives {name} twice; sizes are joined by x, as in 1x3x40x41"
                )
            shapes[name] = tuple(int(each) for each in dims.split("x") if each)
        return shapes

    def tensor_name(self, given: str) -> str:
        """As ``input_name``, for an input that has a shape."""
        if (name := self.input_name(given)) not in self.dimensions:
            raise UsageError(f"input {name} is not a tensor")
        return name

    def input_name(self, given: str) -> str:
        """The input that ``given`` means: its name, its position, or ``input`` for the only one."""
        names = list(self.dimensions)
        dynamic = self.dynamic_inputs or names
        for spelling in (given, given.lower()):  # Export puts argument names in lower case.
            if spelling in self.names:
                return spelling
        if given.isdecimal() and int(given) < len(names):
            return names[int(given)]
        if given == "input" and len(dynamic) == 1:
            return dynamic[0]
        raise UsageError(f"the model has no input {given!r}; it has {', '.join(map(self.describe, names))}")

    def solve(self, shapes: Shapes) -> Sizes:
        """The sizes that give ``shapes``. Symbols that these leave open keep their example's value."""
        known = []
        for name, shape in shapes.items():
            if len(shape) != len(self.dimensions[name]):
                raise UsageError(
                    f"{format_shapes({name: shape})} has rank {len(shape)}, "
                    f"but the model takes rank {len(self.dimensions[name])}: {self.describe(name)}"
                )
            known += [(name, axis, expr, shape[axis]) for axis, expr in enumerate(self.dimensions[name])]
        sizes = {**self.example, **bind([(expr, size) for _, _, expr, size in known])}
        for name, axis, expr, size in known:
            place = f"{format_shapes(shapes)}: dimension {axis} of {name} is {size}"
            if expr.is_Integer and size != expr:
                raise UsageError(f"{place}, but is fixed at {expr}: {self.describe(name)}")
            if form := affine(expr):
                low, high = self.ranges[form[0]]
                own, remainder = divmod(size - form[2], form[1])
                if remainder or not low <= own <= (own if high is None else high):
                    raise UsageError(f"{place}, outside its range {self.describe_dimension(expr)}")
            if (due := value_at(expr, sizes)) != size:
                raise UsageError(f"{place}, but it is tied to another dimension, which makes it {due}")
        if not self.admits(sizes):
            raise UsageError(f"{format_shapes(shapes)} breaks an assumption that export made about sizes")
        return sizes

    def dynamic_shapes(self, *, named: bool = True) -> dict[str, dict[int, Any]]:
        """These ranges for ``torch.export``, by input name. Unnamed dimensions tolerate further guards."""
        names = {symbol: name for symbol, name in self.dimension_names.items() if name.isidentifier()}
        names = names if len(set(names.values())) == len(names) else {}
        roots = {
            s: Dim(names.get(str(s), str(s)), min=low, max=high) for s, (low, high) in self.ranges.items()
        }

        def declare(expr: sympy.Expr) -> Any:
            if not (form := affine(expr)) or form[1] < 0:  # A ``Dim`` cannot say ``24 - t``.
                return Dim.AUTO
            symbol, scale, offset = form
            if not named:
                low, high = (None if end is None else scale * end + offset for end in self.ranges[symbol])
                return Dim.DYNAMIC(min=low, max=high)
            scaled = roots[symbol] if scale == 1 else scale * roots[symbol]
            return scaled + offset if offset else scaled

        return {
            name: {axis: declare(expr) for axis, expr in enumerate(dims) if expr.free_symbols}
            for name, dims in self.dimensions.items()
        }
