"""Checks the size rules of each delegate's TOSA operators, and finds boundary sizes that are worth a run."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from arm_passes.model.exported import Model
from arm_passes.model.graphs import returned_nodes
from arm_passes.model.lower import Method
from arm_passes.model.sizes import Sizes, SizeSpace, expression, user_placeholders
from arm_passes.symbolic.declared import LARGEST_SIZE, shape_env_of, sizes_left_out
from arm_passes.upstream.exir import memory_order
from arm_passes.upstream.flatbuffer import read_blocks
from arm_passes.verification.inputs.sizes import size_limit
from arm_passes.verification.proof.pieces import sizes_for_pieces
from arm_passes.verification.proof.rules import Rules, Shape
from arm_passes.verification.proof.terms import Algebra, Fact, Unprovable

_LINE = 4200  # sizes of each symbol at which every term is evaluated; z3 looks beyond them
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")


@dataclass
class Attempt:
    """The result of a proof. It holds unless there is an ``obstacle``; ``broken`` is a counterexample.

    ``boundaries`` are further sizes to run, so that each piece of each size expression is reached.
    ``too_large`` would be among them, but cannot be run.
    """

    conditions: int = 0
    obstacle: str = ""
    broken: Sizes | None = None
    boundaries: list[Sizes] = field(default_factory=list)
    too_large: list[Sizes] = field(default_factory=list)


class _Broken(Exception):
    pass


def _points(space: SizeSpace, chosen: Sequence[Sizes]) -> list[Sizes]:
    """The sizes at which every term is evaluated: the smallest first, and the ``chosen`` ones last."""
    tops = {s: min(low + _LINE, high or low + _LINE) for s, (low, high) in space.ranges.items()}
    starts = [space.smallest, space.example][: len(tops)]
    points = [
        {**start, s: size} for start in starts for s in tops for size in range(space.smallest[s], tops[s] + 1)
    ]
    generator = random.Random(0)
    points += [{s: generator.randint(space.smallest[s], top) for s, top in tops.items()} for _ in range(64)]
    return [*sorted(points, key=lambda each: sum(each.values())), *chosen]


class _Prover:
    def __init__(self, algebra: Algebra, is_8k: bool) -> None:
        self.algebra, self.attempt, self._where = algebra, Attempt(), ""
        self._rules = Rules(algebra, self._require, is_8k)

    def _require(self, fact: Fact, what: str) -> None:
        self.attempt.conditions += 1
        answer = self.algebra.refute(fact, with_solver=not self.attempt.obstacle)
        if isinstance(answer, dict):
            self.attempt.broken, self.attempt.obstacle = answer, f"for {self._where}, it is false that {what}"
            raise _Broken
        if not answer and not self.attempt.obstacle:
            self.attempt.obstacle = f"for {self._where}, z3 could not decide that {what}"

    def _stored_shape(self, value: Any) -> Shape:
        if not torch.is_tensor(value):
            raise Unprovable("a size crosses a delegate's boundary")
        return [self.algebra.read(expression(value.shape[axis])) for axis in memory_order(value)]

    def _same(self, actual: Shape, due: Shape, what: str) -> None:
        actual, due = actual or [1], due or [1]  # A scalar may have either rank.
        self._require(len(actual) == len(due), what)
        for pair in zip(actual, due, strict=True):
            self._require(self.algebra.eq(*pair), what)

    def delegate(self, program: Any, tosa: bytes) -> None:
        block, shapes = read_blocks(tosa)[0], {}
        for name, node in zip(block.inputs, user_placeholders(program), strict=False):
            self._where = f"the input {name}"
            shapes[name] = self._stored_shape(node.meta["val"]) or [*block.tensors[name].shape]
            self._rules.fits(block, name, shapes[name])
        for op in block.operators:
            self._where = f"{op.name} {op.outputs[0]}"
            if not shapes.keys() >= {*op.inputs} and op.name != "CONST":
                raise Unprovable(f"{self._where} reads a tensor that nothing has computed")
            self._rules.apply(op, block, shapes)
            numbers = [each for name in op.inputs for each in block.constants.get(name, ())]
            for number in numbers if op.name in _COMPARISONS else ():  # It may be compared with a size.
                for symbol in self.algebra.symbols.values() if 2 < number < LARGEST_SIZE else ():
                    self.algebra.max(symbol, int(number))
        returned = returned_nodes(program)
        for name, node in zip(block.outputs, returned, strict=False):
            self._where = f"the output {name}"
            self._same(
                shapes[name], self._stored_shape(node.meta["val"]), "it has the exported program's size"
            )

    def outputs(self, *programs: Any) -> None:
        """The lowered program's own sizes must be the exported one's."""
        sides = (returned_nodes(each) for each in programs)
        for index, nodes in enumerate(zip(*sides, strict=True)):
            values = [getattr(each, "meta", {}).get("val") for each in nodes]
            shapes = [list(map(expression, each.shape)) for each in values if torch.is_tensor(each)]
            known = all(size.free_symbols <= self.algebra.symbols.keys() for each in shapes for size in each)
            if shapes and known and shapes[0] != shapes[1]:
                self._where = f"output {index}"
                actual, due = (list(map(self.algebra.read, each)) for each in shapes)
                self._same(actual, due, "it has the exported program's size")


def prove(model: Model, method: Method, is_8k: bool, chosen: Sequence[Sizes], most_elements: int) -> Attempt:
    """``method`` was lowered from ``model``. The ``chosen`` sizes are run in any case."""
    space = model.space
    prover = _Prover(algebra := Algebra(space.ranges, _points(space, chosen)), is_8k)
    for guard in sizes_left_out(shape_env_of(model.program.graph_module)):
        with contextlib.suppress(Unprovable):  # Without the guard, the proof only covers more sizes.
            algebra.assume(algebra.read(guard))
    try:
        with contextlib.suppress(_Broken):
            for delegate, compilation in method.delegates.items():
                prover.delegate(delegate.original_module, compilation.tosa)
            prover.outputs(method.lowered, model.program)
    except Unprovable as obstacle:
        prover.attempt.obstacle = str(obstacle)
    if prover.attempt.broken and not space.admits(prover.attempt.broken):
        prover.attempt.broken, prover.attempt.obstacle = None, "export assumed more than z3 could be told"
    if chosen and not prover.attempt.broken:
        fits = size_limit(model.program, space, most_elements)
        found = sizes_for_pieces(algebra, chosen, fits)
        prover.attempt.boundaries, prover.attempt.too_large = (
            list(filter(space.admits, each)) for each in found
        )
    return prover.attempt
