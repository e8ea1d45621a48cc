"""Keeps code from narrowing a program's ranges.

Branching on a size adds a guard to the shape environment, which the user's program shares, and leaves a
graph that is right only where the guard holds.
"""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from arm_passes.symbolic.declared import export_guards
from arm_passes.symbolic.ranges import decide
from arm_passes.upstream.torch_private import guards_are_suppressed, static_value

_forbidden: ContextVar[bool] = ContextVar("guards_forbidden", default=False)
_lock = threading.Lock()

_CONVOLUTION = ("torch._subclasses.fake_impls", "conv")
_SHORTCUTS = {
    _CONVOLUTION,
    ("torch._functorch._aot_autograd.functional_utils", "has_same_metadata"),
}


class GuardError(RuntimeError):
    """Code asked a question about sizes that has no one proved answer within the declared ranges."""

    def __init__(self, expr: sympy.Basic) -> None:
        super().__init__(f"it needs one answer to `{expr}`, which the declared ranges do not settle")
        self.expr = expr


def _is_choosing_a_shortcut() -> bool:
    frame: Any = inspect.currentframe()
    for _ in range(10):
        if (frame := frame.f_back) is None:
            break
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _SHORTCUTS:
            return True
    return False


def _is_choosing_a_kernel() -> bool:
    """Whether torch's choice of a CPU kernel for a convolution is asking, as for a batch of 16 or more."""
    frame: Any = inspect.currentframe()
    while frame.f_globals.get("__name__", "").startswith((__name__, "torch.fx.experimental.")):
        frame = frame.f_back
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) == _CONVOLUTION


def _answer_of_export(expr: Any, shape_env: ShapeEnv) -> Any:
    """What export's own guards say of ``expr``, or None.

    torch answers from them too. But it misses a guard whose symbol has become a derived dimension, and one
    that gives an integer its value, as for the number of parts of a ``chunk``.
    """
    forms = (expr, expr.reversed) if expr.is_Relational else (expr,)
    for guard in export_guards(shape_env):
        if guard in forms:
            return True
        if isinstance(guard, sympy.Eq) and guard.lhs == expr and guard.rhs.is_Integer:
            return guard.rhs
    return None


class _Evaluator:
    """Stands in for one shape environment's ``evaluate_expr``."""

    def __init__(self, shape_env: ShapeEnv) -> None:
        self.shape_env = shape_env
        self.users = 0
        self.stays = False

    def __call__(self, orig_expr: Any, hint: Any = None, *args: Any, **options: Any) -> Any:
        # The later positional parameters differ between releases of torch, which always names this one.
        expr, fallback_value = orig_expr, options.get("fallback_value")
        env = self.shape_env
        is_suppressed = guards_are_suppressed(env)
        if is_suppressed and hint is not None:  # torch comes to the example's value too, but slowly.
            return sympy.sympify(hint)
        if _forbidden.get() and not is_suppressed and not expr.is_number:
            answer: Any = decide(expr, env)
            if answer is None and not free_unbacked_symbols(expr):
                answer = static_value(env, expr)
                if answer is None:
                    # A caller with a fallback has a general path that is right for either answer.
                    answer = fallback_value
                if answer is None and _is_choosing_a_kernel():
                    with env.suppress_guards():
                        return ShapeEnv.evaluate_expr(env, expr, hint, *args, **options)
                if answer is None:
                    answer = _answer_of_export(expr, env)
                if answer is None:
                    raise GuardError(expr)
            if answer is not None:
                return sympy.sympify(answer)
        if self.stays and fallback_value is not None and _is_choosing_a_shortcut():
            return sympy.sympify(fallback_value if (known := decide(expr, env)) is None else known)
        return ShapeEnv.evaluate_expr(env, expr, hint, *args, **options)


@contextmanager
def no_new_guards(shape_env: ShapeEnv | None) -> Iterator[None]:
    """On this thread, answers questions about sizes from the ranges, or raises ``GuardError``."""
    if shape_env is None:
        yield
        return
    with _lock:
        evaluator = shape_env.__dict__.setdefault("evaluate_expr", _Evaluator(shape_env))
        evaluator.users += 1
    token = _forbidden.set(True)
    try:
        yield
    finally:
        _forbidden.reset(token)
        with _lock:
            evaluator.users -= 1
            if not evaluator.users and not evaluator.stays:
                del shape_env.__dict__["evaluate_expr"]


def ignore_shortcuts(shape_env: ShapeEnv) -> None:
    """From now on, torch adds no guard to ``shape_env`` for two questions whose answers change no result.

    To pick a CPU kernel, it asks whether a convolution's input has more than 20,480 elements, which would cut
    the declared range short. Of an output that is a view, it asks whether it has the shape of its base, which
    for the transpose of a square example would tie the height to the width.
    """
    with _lock:
        shape_env.__dict__.setdefault("evaluate_expr", _Evaluator(shape_env)).stays = True
