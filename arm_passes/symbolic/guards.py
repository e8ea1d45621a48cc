"""Keeps code from narrowing a program's ranges.

Branching on a size adds a guard to the shape environment, which the user's program shares, and leaves a
graph that is right only where the guard holds.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from arm_passes.symbolic.ranges import decide

_forbidden: ContextVar[bool] = ContextVar("guards_forbidden", default=False)
_lock = threading.Lock()


class GuardError(RuntimeError):
    """Code asked a question about sizes whose answer differs within the declared ranges."""

    def __init__(self, expr: sympy.Basic) -> None:
        super().__init__(f"it needs one answer to `{expr}`, which varies within the declared ranges")
        self.expr = expr


class _Evaluator:
    """Stands in for one shape environment's ``evaluate_expr``."""

    def __init__(self, shape_env: ShapeEnv) -> None:
        self.shape_env = shape_env
        self.users = 0

    def __call__(
        self,
        expr: Any,
        hint: Any = None,
        fx_node: Any = None,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
        **options: Any,
    ) -> Any:
        env = self.shape_env
        if _forbidden.get() and not expr.is_number and not env._suppress_guards_tls():
            answer: Any = decide(expr, env)
            if answer is None and not free_unbacked_symbols(expr):
                answer = env._maybe_evaluate_static(expr)
                if answer is None:
                    # A caller with a fallback has a general path that is right for either answer.
                    answer = fallback_value
                if answer is None:
                    raise GuardError(expr)
            if answer is not None:
                return sympy.sympify(answer)
        return ShapeEnv.evaluate_expr(env, expr, hint, fx_node, size_oblivious, fallback_value, **options)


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
            if not evaluator.users:
                del shape_env.__dict__["evaluate_expr"]
