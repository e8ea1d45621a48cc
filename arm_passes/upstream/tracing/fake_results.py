"""Calls operators on fake tensors, with shortcuts for slow kernels and a memory of their results."""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch._prims_common import infer_size, make_contiguous_strides_for
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import disable_fake_tensor_cache, in_kernel_invocation_manager
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.guards import GuardError
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import edge

PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_SIZE_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_BATCH_NORM = edge._native_batch_norm_legit_no_training.default
_KEEP_THEIR_SHAPE = (_BATCH_NORM, edge.clamp.default, edge.hardtanh.default, edge.relu.default)
_RESHAPES = (torch.ops.aten.reshape.default, torch.ops.aten.view.default)


class _Memory:
    """The results of fake kernels. Making a fake tensor is slow, so each replay takes the last one's."""

    def __init__(self) -> None:
        self.results: dict[Any, list[Any]] = {}  # For each call: a pattern, and a value for each node.
        self.taken: Counter[Any] = Counter()  # How many of those the graph that is being replayed has.
        self.described: dict[int, tuple[Any, int]] = {}  # It holds each tensor, so that no id is reused.
        self.numbers: dict[Any, int] = {}
        self.depth = 0

    def forget(self) -> None:
        """An in-place operator may change a tensor's own shape."""
        self.results.clear()
        self.described.clear()

    def describe(self, value: Any) -> Any:
        """All that a fake kernel can see of an argument, so that a remembered result cannot be stale."""
        kind = type(value)
        if kind is FakeTensor and value.constant is None and value.layout is torch.strided:
            if id(value) not in self.described:
                layout = self.describe((value.shape, value.stride(), value.storage_offset()))
                facts = layout, value.dtype, value.fake_device, id(value.fake_mode)
                self.described[id(value)] = value, self.numbers.setdefault(facts, len(self.numbers))
            return self.described[id(value)][1], value.requires_grad
        if kind in PLAIN:
            return kind, value
        if kind in SYMBOLIC:
            return value.node.expr
        if isinstance(value, list | tuple):
            return tuple(map(self.describe, value))
        raise _Uncacheable

    def recall(self, key: Any, is_replayed: bool) -> Any:
        values = self.results[key]
        if isinstance(values[0], SYMBOLIC):
            return values[0]
        if not is_replayed:
            return map_aggregate(values[0], fresh_like)
        self.taken[key] += 1
        while len(values) <= self.taken[key]:
            values.append(map_aggregate(values[0], fresh_like))
        return values[self.taken[key]]

    @contextmanager
    def replaying(self) -> Iterator[None]:
        if not self.depth:
            self.taken.clear()
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


_memory: ContextVar[_Memory | None] = ContextVar("fake_results", default=None)


@contextmanager
def reusing_fake_results() -> Iterator[None]:
    """Remembers the results of fake kernels, for one run of a pipeline."""
    token = _memory.set(_Memory())
    try:
        yield
    finally:
        _memory.reset(token)


def replaying() -> AbstractContextManager[None]:
    """Marks the replay of one graph, whose nodes must not share a remembered tensor."""
    return (_memory.get() or _Memory()).replaying()


class _Uncacheable(Exception):
    pass


def _is_explicit_and_symbolic(shape: Any) -> bool:
    return is_dynamic(shape) and not any(isinstance(size, int) and size < 0 for size in shape)


def shares_storage(left: Any, right: Any) -> bool:
    """Whether two traced values are tensors that alias each other."""
    return torch.is_tensor(left) and torch.is_tensor(right) and torch._C._is_alias_of(left, right)  # type: ignore[attr-defined]


def as_in_the_example(value: FakeTensor) -> AbstractContextManager[None]:
    """Gives each question about the sizes of ``value`` the example's answer, and adds no guard."""
    shape_env = value.fake_mode.shape_env
    return shape_env.suppress_guards() if shape_env else nullcontext()


def fresh_like(value: Any) -> Any:
    """A fake tensor with the metadata of ``value``, and an identity and a storage of its own."""
    mode = value.fake_mode
    with in_kernel_invocation_manager(mode), as_in_the_example(value), torch._C._DisablePythonDispatcher():
        empty = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return FakeTensor(mode, empty.requires_grad_(value.requires_grad), value.fake_device)


def _can_remember(result: Any, operands: Any) -> bool:
    """Whether running the kernel again would give the same size, or just ``fresh_like(result)``."""
    if isinstance(result, SYMBOLIC):
        return not free_unbacked_symbols(result)
    if type(result) is tuple:  # As of a norm or a max pool.
        return all(type(each) is FakeTensor and _can_remember(each, operands) for each in result)
    if type(result) is not FakeTensor or result.constant is not None or result.layout is not torch.strided:
        return False
    if result.is_complex() or not statically_known_true(result.storage_offset() == 0):
        return False
    return not any(shares_storage(result, each) for each in tree_leaves(operands))


def _is_contiguous(x: Any) -> bool:
    if free_unbacked_symbols(x):
        return False
    sizes = list(map(example_value, x.shape))
    return list(map(example_value, x.stride())) == [
        math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))
    ]


def _is_plain_and_dynamic(x: Any, others: tuple[Any, ...]) -> bool:
    """Whether ``x`` is contiguous float32 of a dynamic size, and no other operand has another type."""
    if type(x) is not FakeTensor or x.dtype != torch.float32 or x.requires_grad or not is_dynamic(x.shape):
        return False
    return all(getattr(each, "dtype", x.dtype) == x.dtype for each in others) and _is_contiguous(x)


def _call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if target is edge.view_copy.default and _is_explicit_and_symbolic(args[1]):
        # torch would work out the view's strides, for which it branches on divisibility. A copy needs none.
        return args[0].new_empty(args[1])
    if target in _KEEP_THEIR_SHAPE and _is_plain_and_dynamic(args[0], args[1:]):
        # torch finds this by tracing a decomposition of many steps, which is slow with symbolic sizes.
        result = fresh_like(args[0])
        return (result, result.new_empty(0), result.new_empty(0)) if target is _BATCH_NORM else result
    try:
        return target(*args, **kwargs)
    except GuardError:
        if target not in _RESHAPES or not _is_contiguous(args[0]):
            raise
    # torch regroups the axes one by one, and asks which divide which. No answer changes a contiguous view.
    shape = infer_size(args[1], args[0].numel())
    return args[0].as_strided(shape, make_contiguous_strides_for(shape))


def fake_call(
    target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fake_mode: Any, is_replayed: bool = False
) -> Any:
    """``target(*args, **kwargs)`` on traced values, under ``fake_mode``, which the caller has entered.

    No two nodes of a graph get one tensor or one storage, unless the operator aliases its input: ``make_fx``
    and others tell values apart by those.
    """
    memory, schema = _memory.get(), getattr(target, "_schema", None)
    if memory is None or (schema is None and target not in _SIZE_ARITHMETIC):
        return _call(target, args, kwargs)
    if schema and schema.is_mutable:
        memory.forget()
        return target(*args, **kwargs)
    try:
        key = target, id(fake_mode), memory.describe(args), memory.describe(tuple(kwargs.items()))
    except _Uncacheable:
        return _call(target, args, kwargs)
    if key in memory.results:
        return memory.recall(key, is_replayed)
    with disable_fake_tensor_cache(fake_mode):  # Filling that one too would take as long as the kernel.
        result = _call(target, args, kwargs)
    is_data_dependent = fake_mode.shape_env and fake_mode.shape_env.pending_fresh_unbacked_symbols
    if not is_data_dependent and _can_remember(result, (args, kwargs)):
        memory.results[key] = [result]
    return result
