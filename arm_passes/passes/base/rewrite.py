"""The base classes of our passes: the one question that a rewrite answers, and the traversal that asks it."""

import enum
from collections.abc import Collection
from typing import Any, ClassVar

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.builder import Builder as Builder
from arm_passes.passes.base.builder import Declined as Declined
from arm_passes.passes.base.builder import dialect_of, tracing
from arm_passes.passes.base.nodes import operator_of
from arm_passes.symbolic.canonical import has_dynamic_shapes
from arm_passes.symbolic.guards import GuardError
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import DISALLOW_TFA, ArmPass, aten_op
from arm_passes.upstream.hooks import UnorderedPass
from arm_passes.upstream.torch_private import is_erased


class Answer(enum.Flag):
    """What a pass does with a node. With ``SUPPORT``, it is delegated even if Arm's checks refuse it."""

    LEAVE = 0
    REWRITE = 1
    SUPPORT = 2


# TAKE is for an operator that this pass lowers although Arm's support checks would leave it on the CPU.
LEAVE, REWRITE, TAKE = Answer.LEAVE, Answer.REWRITE, Answer.REWRITE | Answer.SUPPORT


class GraphPass(UnorderedPass):
    """Edits a graph in place, and those of its branches, without retracing them."""

    exported_program: Any = None  # Whoever runs the pass sets it for the length of the run.
    is_optional: ClassVar[bool] = False  # Whether the graph is right without the pass.
    needs_every_operator: ClassVar[bool] = False  # Whether leaving one alone would make the graph wrong.

    def is_due(self, module: GraphModule) -> bool:
        """A quick test: False if there is nothing to do in this one graph."""
        return True

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        """Edits one graph, in its fake mode and with guards forbidden, and tells whether it changed."""
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = False
        for module in filter(self.is_due, graph_modules(graph_module)):
            count = len(module.graph.nodes)
            with tracing(module) as fake_mode:
                changed = self.edit(module, fake_mode)
            if changed or count != len(module.graph.nodes):
                module.graph.eliminate_dead_code()
                module.recompile()
                modified = True
        return PassResult(graph_module, modified)

    def retraced(self, graph_module: GraphModule) -> GraphModule:
        """The same graph, with each node's shape and dtype worked out again."""
        return ArmPass.call(self, graph_module).graph_module


class Rewrite(GraphPass):
    """Replaces nodes one at a time."""

    targets: ClassVar[Collection[Any] | None] = None
    """The operators that ``decide`` is asked about, as overloads or as names like ``"add"``; None for all."""

    def decide(self, node: Node) -> Answer:
        """What this pass does with ``node``. Raises ``Declined`` if the operator cannot be lowered.

        The partitioner asks this of the edge program before any pass has run, and the traversal asks it again
        just before ``rewrite``. ``current_spec()`` gives the TOSA target in both cases.
        """
        return REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        """The replacement; ``node`` if that was edited in place; None if it is in its final form already."""
        raise NotImplementedError

    def _is_target(self, node: Node) -> bool:
        if node.op != "call_function":
            return False
        return self.targets is None or node.target in self.targets or operator_of(node) in self.targets

    def ask(self, node: Node) -> Answer:
        """``decide``, for any node."""
        return self.decide(node) if self._is_target(node) else LEAVE

    def is_due(self, module: GraphModule) -> bool:
        return any(map(self._is_target, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        changed, ops = False, dialect_of(module)
        for node in (each for each in list(module.graph.nodes) if not is_erased(each)):
            try:
                if REWRITE not in self.ask(node):
                    continue
                replacement = self.rewrite(node, Builder(node, fake_mode, ops))
            except Exception as error:
                if self.is_optional and isinstance(error, Declined | GuardError):
                    continue
                error.node = node  # type: ignore[attr-defined]
                raise
            changed |= replacement is not None
            if replacement not in (None, node):
                node.replace_all_uses_with(replacement)
                module.graph.erase_node(node)
        return changed


class Respelling(Rewrite):
    """An optional ``Rewrite``: it leaves an operator alone if it fails, or if the user keeps it in float."""

    is_optional = True

    def ask(self, node: Node) -> Answer:
        is_excluded = node.meta.get(DISALLOW_TFA) and aten_op(node.target) is node.target
        return LEAVE if is_excluded else super().ask(node)


class Correction(Rewrite):
    """A ``Rewrite`` that has a stock pass as its next base class, and leaves static graphs to that pass."""

    def is_wrong_in_stock(self, graph_module: GraphModule) -> bool:
        """Whether this static graph needs our rewrite first."""
        return False

    def call(self, graph_module: GraphModule) -> PassResult:
        if has_dynamic_shapes(graph_module.graph):
            return super().call(graph_module)
        modified = self.is_wrong_in_stock(graph_module) and super().call(graph_module).modified
        result = super(GraphPass, self).call(graph_module)
        return result._replace(modified=result.modified or modified)
