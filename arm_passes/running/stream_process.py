"""Runs Ethos-U command streams, in a worker process. Imports no torch."""

from typing import Any

import numpy as np

from arm_passes.model.errors import ExecutionError, UncheckedStreamError
from arm_passes.running import ethos_u, tosa_process
from arm_passes.running.ethos_u.locate import Culprit, first_wrong_operator


def answer(*arguments: Any) -> list[np.ndarray]:
    try:
        return ethos_u.run_delegate(*arguments)
    except ethos_u.UnsupportedStreamError as error:
        raise UncheckedStreamError(f"the Ethos-U interpreter does not model {error}") from None
    except ethos_u.FaultyStreamError as error:
        raise ExecutionError(f"the command stream is faulty: {error}") from None


def locate(tosa: bytes, flags: list[str], arrays: list[np.ndarray], tool: str) -> Culprit | None:
    def reference(graph: bytes, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return tosa_process.answer(graph, inputs, [each.dtype.name for each in inputs], "NONE", False, tool)

    return first_wrong_operator(tosa, flags, arrays, reference)
