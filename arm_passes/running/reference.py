"""Runs a lowered program: CPU operators eagerly, delegates on the TOSA reference model.

An Ethos-U delegate whose TOSA is not known, as in a stored file, runs on our interpreter instead.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.model.errors import ExecutionError
from arm_passes.model.exported import cloned
from arm_passes.model.graphs import (
    Result,
    State,
    dtype_name,
    graph_inputs,
    is_quantize,
    result_of,
    returned_nodes,
)
from arm_passes.model.lower import Method
from arm_passes.model.samples import Sample
from arm_passes.model.sizes import user_placeholders
from arm_passes.running.base import method_for
from arm_passes.running.eager import Interpreter
from arm_passes.running.pool import WorkerPool
from arm_passes.upstream.exir import memory_order
from arm_passes.upstream.pte import StoredDelegate

_BITS = {1: torch.uint8, 2: torch.uint16}


class DelegateCall(NamedTuple):
    """``outputs`` is None if the delegate could not run. ``inner`` has the quantized tensors inside it."""

    delegate: Any
    inputs: Sequence[torch.Tensor]
    outputs: list[torch.Tensor] | None
    inner: list[torch.Tensor]


DelegateHook = Callable[[DelegateCall], None]


def to_array(tensor: torch.Tensor, example: torch.Tensor) -> np.ndarray:
    """``tensor`` as a delegate gets it: with its axes in the order in which ``example`` stores them."""
    tensor = tensor.detach().permute(memory_order(example)).contiguous()
    if tensor.is_floating_point() and tensor.dtype != torch.float16 and tensor.element_size() in _BITS:
        tensor = tensor.view(_BITS[tensor.element_size()])  # numpy has no such type
    return tensor.numpy()


def to_tensor(array: np.ndarray, example: torch.Tensor) -> torch.Tensor:
    if array.itemsize != example.element_size():
        raise ExecutionError(f"the TOSA graph returns {array.dtype} where {example.dtype} is expected")
    raw = torch.from_numpy(np.frombuffer(bytearray(array.tobytes()), np.uint8))
    tensor = raw.view(example.dtype).reshape(array.shape)
    if example.dim() == 0 and tensor.numel() == 1:
        return tensor.reshape(())
    if tensor.dim() != example.dim():
        raise ExecutionError(f"the TOSA graph returns rank {tensor.dim()} where {example.dim()} is expected")
    order = memory_order(example)
    return tensor.permute([order.index(dim) for dim in range(len(order))])


def declared_ports(program: ExportedProgram) -> tuple[list[Any], list[Any]]:
    returned = returned_nodes(program)
    return [node.meta["val"] for node in user_placeholders(program)], [node.meta["val"] for node in returned]


class Executor:
    """Runs lowered programs, from any number of threads, on ``jobs`` worker processes.

    ``timeout`` is in seconds, for one run of one delegate. ``tosa_of`` gives the TOSA of a delegate that
    holds something else, as those for Ethos-U and VGF do.
    """

    def __init__(
        self, jobs: int = 1, timeout: float = 60, tosa_of: Callable[[Any], bytes] | None = None
    ) -> None:
        self.jobs = jobs
        self.tosa_of = tosa_of
        self.pool = WorkerPool(jobs, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers and remove their files."""
        self.pool.close()

    def run(
        self,
        program: ExportedProgram,
        inputs: Sequence[Any],
        state: State | None = None,
        inner: list[torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        """The flat user outputs of a lowered edge ``program`` for its flat user ``inputs``.

        ``state`` carries the updated buffers from call to call. ``inner`` gets each quantized tensor.
        """
        result = self.call(program, inputs, state or {}, None, inner)
        if state is not None:
            state.update(result.state or {})
        return result.outputs

    def call(
        self,
        program: ExportedProgram,
        inputs: Sequence[Any],
        state: State,
        on_delegate: DelegateHook | None = None,
        inner: list[torch.Tensor] | None = None,
        forced: Sequence[bool] = (),
    ) -> Result:
        def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
            if getattr(node.target, "__name__", "") != "executorch_call_delegate":
                value = compute()
                if inner is not None and is_quantize(node):
                    inner.append(value)
                return value
            outputs, known = None, len(inner or ())
            try:
                outputs = self.run_delegate(
                    args[0], args[1:], *declared_ports(args[0].original_module), inner
                )
                return outputs
            finally:
                if on_delegate:
                    on_delegate(DelegateCall(args[0], args[1:], outputs, (inner or [])[known:]))

        outputs = Interpreter(program.graph_module, hook, forced).run_flat(
            *graph_inputs(program, inputs, state)
        )
        return dataclasses.replace(result_of(program, outputs), inner=inner)

    def tosa(self, delegate: Any) -> bytes:
        """The TOSA flatbuffer of a ``LoweredBackendModule``."""
        if delegate.backend_id == "TOSABackend":
            return bytes(delegate.processed_bytes)
        if self.tosa_of is None:
            raise ExecutionError(f"a delegate of {delegate.backend_id} holds no TOSA")
        return self.tosa_of(delegate)

    def run_stream(
        self,
        stored: StoredDelegate,
        arrays: list[np.ndarray],
        returned: Sequence[torch.Tensor],
        fast_bytes: int | None = None,
    ) -> list[np.ndarray]:
        """The outputs of an Ethos-U delegate's command stream, with the types and layouts of ``returned``."""
        types = [
            (tuple(each.shape[axis] for axis in memory_order(each)), dtype_name(each.dtype))
            for each in returned
        ]
        return self.pool.run_stream(stored.processed_bytes, stored.named_data, arrays, types, fast_bytes)

    def run_delegate(
        self,
        delegate: Any,
        inputs: Sequence[Any],
        declared: Sequence[torch.Tensor],
        returned: Sequence[torch.Tensor],
        inner: list[torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        """The outputs of one delegate. ``declared`` and ``returned`` give its types and layouts."""
        if not all(isinstance(each, torch.Tensor) for each in inputs):
            raise ExecutionError("a size crosses the delegate's boundary; TOSA takes tensors only")
        arrays = [to_array(*pair) for pair in zip(inputs, declared, strict=True)]
        if delegate.backend_id == "EthosUBackend" and self.tosa_of is None:
            results = self.run_stream(delegate, arrays, returned)
        else:
            dtypes = [dtype_name(each.dtype) for each in inputs]
            specs = {spec.key: bytes(spec.value) for spec in delegate.compile_specs}
            level = "EIGHTK" if b"+8k" in specs.get("tosa_spec", b"").lower() else "NONE"
            results = self.pool.run_tosa(self.tosa(delegate), arrays, dtypes, level, inner is not None)
        if inner is not None:
            inner += [*inputs, *(torch.from_numpy(each.copy()) for each in results)]
            del results[len(returned) :]
        if len(results) != len(returned):
            raise ExecutionError(f"the TOSA graph returns {len(results)} tensors, not {len(returned)}")
        return [to_tensor(*pair) for pair in zip(results, returned, strict=True)]


class ReferenceRunner:
    """Runs the one of ``methods`` that takes a sample. With ``inner``, results have their inner tensors.

    ``on_delegate`` is told of each call of a delegate.
    """

    def __init__(
        self,
        executor: Executor,
        methods: Sequence[Method],
        inner: bool,
        on_delegate: DelegateHook | None = None,
    ) -> None:
        self._executor, self._methods, self._inner, self._on_delegate = executor, methods, inner, on_delegate
        executor.tosa_of = {key: c.tosa for each in methods for key, c in each.delegates.items()}.__getitem__

    def run_calls(self, calls: Sequence[Sample], on_delegate: DelegateHook | None = None) -> list[Result]:
        results, on_delegate = list[Result](), on_delegate or self._on_delegate
        for each in calls:
            program, state = method_for(self._methods, each).lowered, (results and results[-1].state) or {}
            inner: list[torch.Tensor] | None = [] if self._inner else None
            results.append(
                self._executor.call(program, cloned(each.inputs), state, on_delegate, inner, each.forced)
            )
        return results
