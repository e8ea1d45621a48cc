"""Small traced graphs whose inputs have the sizes that a test asks for."""

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv


class Symbols:
    """Two backed sizes, ``s`` in [4, 40] and ``t`` in [4, 30]."""

    def __init__(self):
        self.env = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.env)
        self.s, self.t = self._size("s", 11, 40), self._size("t", 7, 30)

    def _size(self, name, example, largest):
        symbol = self.env.create_symbol(example, ConstantSource(name), DimDynamic.DYNAMIC)
        self.env.constrain_symbol_range(symbol, 4, largest)
        return self.env.create_symintnode(symbol, hint=example)

    def graph(self, *shapes):
        """A graph with an input of each shape, which returns the negation of the first."""
        graph = Graph()
        for index, shape in enumerate(shapes):
            with self.mode:
                graph.placeholder(f"x{index}").meta["val"] = torch.empty(shape)
        first = next(iter(graph.nodes))
        negated = graph.call_function(torch.ops.aten.neg.default, (first,))
        negated.meta["val"] = first.meta["val"]
        graph.output(negated)
        return graph


def evaluate(graph, nodes, *inputs):
    """The values of ``nodes`` for the given inputs."""
    graph.output_node().args = (tuple(nodes),)
    graph.lint()
    return GraphModule({}, graph)(*inputs)
