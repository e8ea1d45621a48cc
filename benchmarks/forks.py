"""Measuring in a process of its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """Runs in a fork, so that each measurement starts from the same caches and has its own peak."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()
