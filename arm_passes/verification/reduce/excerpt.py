"""Some operators of a program, as a program of their own.

What they read from the other operators becomes an input, with the values that it has in the whole program.
What the others read from them becomes an output. Their weights, q, dq and size nodes come along.
"""

import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from arm_passes.model.exported import cloned
from arm_passes.model.graphs import call_with_control_flow, is_dequantize, is_quantize
from arm_passes.model.sizes import example_inputs
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.torch_private import pytree


@dataclass(frozen=True)
class Excerpt:
    """``inputs`` are those with which the whole program failed, as they arrive at these operators."""

    program: ExportedProgram
    inputs: list[Any]
    operators: int

    def __str__(self) -> str:
        return self.program.graph_module.print_readable(print_output=False)


def _gives_tensors(node: fx.Node) -> bool:
    return any(map(torch.is_tensor, pytree.tree_leaves(node.meta.get("val"))))


def _comes_along(node: fx.Node) -> bool:
    """Whether ``node`` is a part of the operators around it, and not one of its own."""
    if node.op != "call_function":
        return node.op == "get_attr"
    return (
        node.target is operator.getitem
        or is_quantize(node)
        or is_dequantize(node)
        or not _gives_tensors(node)
    )


def _results(node: fx.Node, kept: Collection[fx.Node]) -> Iterator[fx.Node]:
    """The forms of the result of ``node`` that something other than ``kept`` reads."""
    forms = [each for each in node.users if _comes_along(each) and _gives_tensors(each)]
    if any(each not in kept and not _comes_along(each) for each in node.users):
        yield node
    for each in forms:
        yield from _results(each, kept)


class _Recorder(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, wanted: Sequence[fx.Node]) -> None:
        super().__init__(module)
        self.values = dict.fromkeys(wanted)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return cloned(super().get_attr(target, args, kwargs))  # The program may write to it.

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return call_with_control_flow(target, args, kwargs)

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if node in self.values:
            self.values[node] = cloned(value)
        return value


def _declared(value: Any) -> Any:
    """The ranges of a traced input, for ``torch.export``."""

    def dimension(size: Any) -> Any:
        low, high = bounds(size)
        if low == high:
            return Dim.STATIC
        return Dim.AUTO(min=max(low, 0), max=high if high < LARGEST_SIZE else None)

    return tuple(map(dimension, value.shape)) if torch.is_tensor(value) else None


class Cutter:
    """Makes excerpts of ``program``, which fails on the flat ``inputs``. ``is_static`` fixes their sizes."""

    def __init__(self, program: ExportedProgram, inputs: Sequence[Any], is_static: bool = False) -> None:
        self._module: Any = program.module(check_guards=False)
        self._inputs, self._is_static = inputs, is_static
        self._example = inputs if is_static else example_inputs(program)
        nodes = self._module.graph.nodes
        self.operators = [each for each in nodes if each.op == "call_function" and not _comes_along(each)]

    def _values(self, wanted: Sequence[fx.Node], inputs: Sequence[Any]) -> list[Any]:
        recorder = _Recorder(self._module, wanted)
        with torch.no_grad():
            recorder.run(*cloned(list(inputs)), enable_io_processing=False)
        return list(recorder.values.values())

    def _needed(self, roots: Sequence[fx.Node], kept: Collection[fx.Node]) -> dict[fx.Node, bool]:
        """The nodes of the excerpt in order, and whether each is computed in it or is an input."""
        is_computed, pending = {}, list(roots)
        while pending:
            if (node := pending.pop()) in is_computed:
                continue
            is_cut_off = node.target is operator.getitem and node.args[0] not in kept
            is_computed[node] = node in kept or (_comes_along(node) and not is_cut_off)
            pending += node.all_input_nodes if is_computed[node] else []
        return {node: is_computed[node] for node in self._module.graph.nodes if node in is_computed}

    def excerpt(self, operators: Sequence[fx.Node]) -> Excerpt:
        kept = set(operators)
        outputs = list(dict.fromkeys(x for each in operators for x in _results(each, kept)))
        needed = self._needed([*operators, *outputs], kept)
        sources = [node for node, is_computed in needed.items() if not is_computed]
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"x{index}") for index, node in enumerate(sources)}
        for node in filter(needed.get, needed):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[each] for each in outputs))

        inputs = self._values(sources, self._inputs)
        example = cloned(inputs) if self._is_static else self._values(sources, self._example)
        shapes = None if self._is_static else tuple(_declared(each.meta.get("val")) for each in sources)
        with torch.no_grad():
            module = fx.GraphModule(self._module, graph)
            program = torch.export.export(module, tuple(example), dynamic_shapes=shapes)
        return Excerpt(program, inputs, len(operators))
