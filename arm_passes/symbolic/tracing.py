"""Lets the functions of ``emit.py`` work inside an ``ExportPass``, which builds its graph by tracing.

Such a pass holds ``ProxyValue``s, each a node of the new graph together with its traced value, and
``call_operator`` takes no bare node.
"""

import sys
from typing import Any, Protocol

from torch.fx import Graph, Node, Proxy

from arm_passes.symbolic.sources import value_of


class TracingPass(Protocol):
    """An ``ExportPass``, described here so that this package need not import ExecuTorch."""

    tracer: Any

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any: ...


class Trace:
    """The graph that a pass is tracing, which is a branch's own graph while the pass is in a branch."""

    def __init__(self, graph_pass: TracingPass) -> None:
        bases = [cls for cls in type(graph_pass).__mro__ if "ExportTracer" in vars(cls)]
        if not bases:
            raise TypeError(f"expected a torch.fx.Graph or an ExportPass, got {type(graph_pass).__name__}")
        self.proxy_value = sys.modules[bases[-1].__module__].ProxyValue
        self.tracer, self.name = graph_pass.tracer, type(graph_pass).__name__

    @property
    def graph(self) -> Graph:
        if not self.tracer.graph.nodes:
            raise TypeError(
                f"{self.name} is not tracing; outside call_operator, pass the graph that you are editing"
            )
        return self.tracer.graph

    def unwrap(self, value: Any) -> Any:
        """The node of a ``ProxyValue``; anything else as it is."""
        node = value.node if isinstance(value, self.proxy_value) else value
        if isinstance(node, Node) and node.graph is not self.graph:
            raise ValueError(f"node '{node.name}' is not in the graph that {self.name} is tracing")
        return node

    def wrap(self, value: Any) -> Any:
        """A ``ProxyValue`` for a node; anything else as it is."""
        if isinstance(value, Node):
            return self.proxy_value(value_of(value), Proxy(value, self.tracer))
        return value
