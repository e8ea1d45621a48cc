"""Empties the caches of torch and exir that would otherwise grow with each lowering, and paces the GC."""

import gc
import linecache
from collections.abc import Iterator
from contextlib import contextmanager

from executorch.exir.backend.utils import is_same_node
from torch.fx import graph_module
from torch.fx.experimental.symbolic_shapes import ShapeEnv

_YOUNG_OBJECTS = 50_000


def _files_in_use(cls: type) -> Iterator[str]:
    """Each graph module has a class of its own, which holds its generated ``forward``."""
    if code := getattr(vars(cls).get("forward"), "__code__", None):
        yield code.co_filename
    subclasses: list[type] = type.__subclasses__(cls)
    for each in subclasses:
        yield from _files_in_use(each)


def drop_dead_entries(shape_env: ShapeEnv | None) -> None:
    """exir keeps each node that it has compared, and torch each shape environment and all generated code."""
    if shape_env and shape_env.tracked_fakes:
        # Only export reads these. They form a reference cycle through C++, which Python cannot collect.
        shape_env.tracked_fakes.clear()
    for function in (is_same_node, *vars(ShapeEnv).values()):
        if hasattr(function, "cache_info") and function.cache_info().maxsize is None:
            function.cache_clear()
    sources = graph_module._loader.eval_cache
    for name in set(sources) - set(_files_in_use(graph_module.GraphModule)):
        sources.pop(name, None)
        linecache.cache.pop(name, None)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Tracing makes a graph's worth of objects for each pass, which Python would examine many times over."""
    young, *older = gc.get_threshold()
    if not 0 < young < _YOUNG_OBJECTS:  # The user's choice, or that of a lowering on another thread.
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
