"""What this package takes from torch's private parts. Imports torch only."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import _decomp
from torch._dispatch.python import enable_python_dispatcher as enable_python_dispatcher
from torch._dynamo.exc import UserError as UserError
from torch._guards import detect_fake_mode as detect_fake_mode
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental import _config
from torch.utils import _python_dispatch, _pytree
from torch.utils._sympy.functions import FloorDiv as FloorDiv
from torch.utils._sympy.value_ranges import ValueRanges as ValueRanges
from torch.utils._sympy.value_ranges import bound_sympy

pytree = _pytree
TorchDispatchMode = _python_dispatch.TorchDispatchMode
INPUT_CHECK = "_guards_fn"  # The submodule through which ``ExportedProgram.module()`` checks its inputs.


def real_tensors() -> AbstractContextManager[Any]:
    """Leaves the fake mode for a while."""
    return _python_dispatch._disable_current_modes()


def size_oblivious() -> AbstractContextManager[Any]:
    """Has torch trace without assuming that no size is 1."""
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def lazy_module(root: Any, graph: Graph) -> GraphModule:
    """A module whose code is generated only if it is run."""
    return _LazyGraphModule(root, graph)


def schema_of(target: Any) -> Any:
    """The schema of an operator; None for any other target."""
    return getattr(target, "_schema", None)


def overload_of(target: Any) -> str:
    """``Tensor`` for ``aten.add.Tensor``."""
    return target._overloadname


def is_erased(node: Node) -> bool:
    return node._erased


def is_symbolic(tensor: torch.Tensor) -> bool:
    """Whether a size or a stride is a SymInt, told without making any."""
    return tensor._has_symbolic_sizes_strides


def original_symbols(size: torch.SymInt) -> set[Any]:
    """The symbols of ``size``, those that a guard has since replaced included."""
    return size.node._expr.free_symbols  # type: ignore[attr-defined]


def insertion_point(graph: Graph) -> tuple[Node, bool]:
    """The node beside which a new one goes, and whether after it."""
    return graph._insert.__self__, graph._insert.__name__ == "append"  # type: ignore[attr-defined]


def set_insertion_point(graph: Graph, anchor: Node, after: bool) -> None:
    graph._insert = anchor.append if after else anchor.prepend


def interval(expr: Any, limits: dict[Any, tuple[int, int]]) -> tuple[float, float]:
    """Bounds on ``expr`` by interval arithmetic."""
    found = bound_sympy(expr, {symbol: ValueRanges(*ends) for symbol, ends in limits.items()})
    return float(found.lower), float(found.upper)


def guards_are_suppressed(shape_env: Any) -> bool:
    return shape_env._suppress_guards_tls()


def static_value(shape_env: Any, expr: Any) -> Any:
    """What torch can tell of ``expr`` without a guard, or None."""
    return shape_env._maybe_evaluate_static(expr)


def forget_static_values(shape_env: Any) -> None:
    """torch keeps those answers even when a range changes."""
    shape_env._maybe_evaluate_static.cache_clear()


def late_guard_count(shape_env: Any) -> int:
    """Export freezes its shape environment, which then counts each guard that it is still given."""
    return shape_env.counter["ignored_backward_guard"]


def was_written(tensor: torch.Tensor) -> bool:
    """Whether an operator has written to ``tensor`` since it was made, even if its values are unchanged."""
    return tensor._version > 0


def decomposition_of(target: Any) -> Any:
    """torch's own definition of an operator in terms of others, if it has one that exir would use."""
    if target._can_decompose():
        return target.decompose
    return _core_decompositions().get(target)


_core_decompositions = functools.cache(_decomp._core_aten_decompositions_post_autograd)
