"""Notices a raw SymInt at the moment that it is put into a node.

torch has no hook for that, so the methods through which arguments reach a node are wrapped for as long as
anyone is watching.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from arm_passes.symbolic.raw import raw_values

# The `args` and `kwargs` setters, `update_arg` and `update_kwarg` all end in `_update_args_kwargs`;
# `replace_input_with` and `replace_all_uses_with` end in `_replace_input_with`.
_ENTRANCES: tuple[tuple[type, str], ...] = (
    (Graph, "create_node"),
    (Node, "_update_args_kwargs"),
    (Node, "insert_arg"),
    (Node, "_replace_input_with"),
)

# Modules and packages that only hand on the arguments which their caller chose.
_GO_BETWEENS = (
    "copy.",
    "torch.",
    "executorch.exir.pass_base.",
    "executorch.backends.arm._passes.arm_pass.",
    "executorch.backends.arm._passes.arm_pass_utils.",
    f"{__name__}.",
)

# The functions of torch that rebuild a node in another graph, and their name for that node.
_COPIERS = {"Graph.node_copy": "node", "Interpreter.run_node": "n"}


class RawSymIntError(RuntimeError):
    """A SymInt, SymFloat or SymBool was about to be put into a node, inside ``forbid_raw_symints``."""


class Sighting(NamedTuple):
    """A raw ``value`` on its way into the node that ``destination`` describes."""

    value: Any
    destination: str
    file: str
    line: int
    function: str
    is_copy: bool
    """Whether the node only repeats one that already held the value, as in a deep copy or a retrace."""


Watcher = Callable[[Sighting], None]

_lock = threading.Lock()
_watchers: list[Watcher] = []
_replaced: list[tuple[type, str, Any]] = []
_announced: ContextVar[tuple[Any, ...]] = ContextVar("raw_symints_announced", default=())


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _without(values: list[Any], others: Any) -> list[Any]:
    """``values``, less one occurrence of each of ``others``. By identity, since ``==`` would add a guard."""
    left = list(values)
    for other in others:
        index = next((index for index, value in enumerate(left) if value is other), None)
        if index is not None:
            del left[index]
    return left


def _is_copy(target: Any, values: list[Any]) -> bool:
    for frame in _callers():
        if name := _COPIERS.get(frame.f_code.co_qualname):
            source = frame.f_locals.get(name)
            if isinstance(source, Node) and source.target == target:
                return not _without(values, raw_values((source.args, source.kwargs)))
            return False
    return False


def _announce(values: list[Any], destination: str, is_copy: bool) -> None:
    frames = list(_callers())
    frame = next(
        (each for each in frames if not f"{each.f_globals.get('__name__')}.".startswith(_GO_BETWEENS)),
        frames[-1],
    )
    code = frame.f_code
    sighting = Sighting(values[0], destination, code.co_filename, frame.f_lineno, code.co_qualname, is_copy)
    # The latest watcher comes first. If it refuses the value, the others have nothing to see.
    for watcher in _watchers[::-1]:
        watcher(sighting)


def _watched(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(owner: Graph | Node, *args: Any, **kwargs: Any) -> Any:
        values = _without(raw_values((args, kwargs)), _announced.get())
        if values and method.__name__ == "_update_args_kwargs":
            # A node that already holds raw values must stay open to being repaired or erased.
            held = getattr(owner, "args", ()), getattr(owner, "kwargs", {})
            values = _without(values, raw_values(held))
        if not values:
            return method(owner, *args, **kwargs)
        if isinstance(owner, Graph):
            target = args[1] if len(args) > 1 else kwargs.get("target")
            name = getattr(target, "__name__", target)
            _announce(values, f"a new node for {name}", _is_copy(target, values))
        else:
            _announce(values, f"node '{owner.name}'", is_copy=False)
        token = _announced.set((*_announced.get(), *values))  # One wrapped method may call another.
        try:
            return method(owner, *args, **kwargs)
        finally:
            _announced.reset(token)

    return wrapper


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Calls ``watcher``, on whichever thread it happens, before a raw value is put into a node."""
    with _lock:
        if not _watchers:
            wrappers = [(cls, name, _watched(getattr(cls, name))) for cls, name in _ENTRANCES]
            for cls, name, wrapper in wrappers:
                _replaced.append((cls, name, vars(cls).get(name)))
                setattr(cls, name, wrapper)
        _watchers.append(watcher)
    try:
        yield
    finally:
        with _lock:
            _watchers.remove(watcher)
            while _replaced and not _watchers:
                cls, name, original = _replaced.pop()
                if original is None:  # It was inherited.
                    delattr(cls, name)
                else:
                    setattr(cls, name, original)


@contextmanager
def forbid_raw_symints() -> Iterator[None]:
    """On this thread, putting a raw SymInt, SymFloat or SymBool into a node raises ``RawSymIntError``.

    The error names the line that did it, and the graph stays as it was.
    """
    thread = threading.get_ident()

    def refuse(seen: Sighting) -> None:
        if threading.get_ident() == thread:
            raise RawSymIntError(
                f"{seen.file}:{seen.line}, in {seen.function}, puts the raw {type(seen.value).__name__} "
                f"{seen.value} into {seen.destination}. Give it a node with "
                "arm_passes.symbolic.materialize_symints or create_size_node."
            )

    with watching(refuse):
        yield
