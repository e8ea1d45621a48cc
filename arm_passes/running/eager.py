"""Runs a model in torch: as it is, or node by node so that a check can step in."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import fx

from arm_passes.model.exported import Model, cloned
from arm_passes.model.graphs import Result, State, call_with_control_flow, changed
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.upstream.torch_private import INPUT_CHECK, pytree

Hook = Callable[[fx.Node, Sequence[Any], Callable[[], Any]], Any]
"""Gives an operator's value, from its node, its arguments, and a function that computes it as usual."""


class Interpreter(fx.Interpreter):
    """Enters branches and loops too. ``forced`` is as in ``Sample``, and ``own`` replaces attributes."""

    def __init__(
        self, module: fx.GraphModule, hook: Hook | None, forced: Sequence[bool] = (), own: State | None = None
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._hook, self._forced, self._own = hook, forced, own or {}

    def run_node(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            value = self._own[node.target] if node.target in self._own else self.fetch_attr(str(node.target))
            if isinstance(value, fx.GraphModule):
                return Interpreter(value, self._hook, self._forced[1:] or self._forced).run_flat
            return value
        if node.op not in ("call_function", "call_module"):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if node.target is torch.ops.higher_order.cond and self._forced:
            args = (self._forced[0], *args[1:])

        def compute() -> Any:
            if node.op == "call_function":
                return call_with_control_flow(node.target, args, kwargs)
            if "activation_post_process" in str(node.target):  # An observer: it must not learn from this.
                return cloned(args[0])
            return None if node.target == INPUT_CHECK else self.call_module(node.target, args, kwargs)

        return self._hook(node, args, compute) if self._hook else compute()

    def run_flat(self, *inputs: Any) -> Any:
        with torch.no_grad():
            return self.run(*inputs, enable_io_processing=False)


def run_graph(module: fx.GraphModule, sample: Sample, state: State, hook: Hook | None = None) -> Result:
    """One call of a module that holds its own weights. It is left as it was."""
    read = {node.target for node in module.graph.find_nodes(op="get_attr")}
    before = {name: each for name, each in module.named_buffers() if name in read} | state
    buffers, inputs = cloned(before), cloned(list(sample.inputs))
    outputs = pytree.tree_leaves(Interpreter(module, hook, sample.forced, buffers).run_flat(*inputs))
    written = changed(dict(enumerate(sample.inputs)), dict(enumerate(inputs)))
    return Result(outputs, state | changed(before, buffers), written)


class EagerRunner:
    """``graph`` stands in for the model's own, as the prepared model does."""

    def __init__(self, model: Model, graph: fx.GraphModule | None = None) -> None:
        self.model, self._graph, self.is_stand_in = model, graph, graph is not None

    @cached_property
    def graph(self) -> fx.GraphModule:
        return self._graph or self.model.program.module(check_guards=False)

    def call(self, sample: Sample, state: State, hook: Hook | None = None) -> Result:
        if hook or sample.forced or self._graph:
            return run_graph(self.graph, sample, state, hook)
        return self.model.call(sample.inputs, state)

    def run_calls(self, calls: Sequence[Sample]) -> list[Result]:
        results: list[Result] = []
        for each in calls:
            results.append(self.call(each, (results and results[-1].state) or {}))
        return results

    def run_accepted_calls(self, calls: Sequence[Sample]) -> list[Result]:
        """As ``run_calls``, but ends before a later call that the model refuses, as a full cache does."""
        results = self.run_calls(calls[:1])
        with contextlib.suppress(Exception):
            for each in calls[1:]:
                results.append(self.call(each, results[-1].state or {}))
        return results


class EagerRunnerBySize(EagerRunner):
    """Gives each call to the one of ``models`` that is listed with its shapes. They share their state."""

    def __init__(self, models: Sequence[tuple[Shapes, Model]]) -> None:
        super().__init__(models[0][1])
        self._runners = [(shapes, EagerRunner(model)) for shapes, model in models]

    def call(self, sample: Sample, state: State, hook: Hook | None = None) -> Result:
        return next(each for shapes, each in self._runners if shapes == sample.shapes).call(
            sample, state, hook
        )
