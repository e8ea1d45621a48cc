"""Runs a lowered program: CPU operators eagerly, delegates on the TOSA reference model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.model.errors import ExecutionError
from arm_passes.model.graphs import State, call_with_control_flow, graph_inputs, new_state, user_outputs
from arm_passes.model.lower import Method
from arm_passes.model.samples import Sample
from arm_passes.upstream.exir import memory_order
from arm_passes.verification.runners.base import method_for
from arm_passes.verification.runners.pool import WorkerPool

_BITS = {1: torch.uint8, 2: torch.uint16}

DelegateHook = Callable[[Any, Sequence[torch.Tensor], list[torch.Tensor] | None], None]


class _Interpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, run_delegate: Callable[..., list[torch.Tensor]]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._run_delegate = run_delegate

    def get_attr(self, target: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        value = super().get_attr(target, args, kwargs)
        if isinstance(value, fx.GraphModule):  # A branch or a body, which may hold delegates too.
            return lambda *operands: _Interpreter(value, self._run_delegate).run(*operands)
        return value

    def call_function(self, target: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if getattr(target, "__name__", "") == "executorch_call_delegate":
            return self._run_delegate(args[0], args[1:])
        return call_with_control_flow(target, args, kwargs)


def _to_array(tensor: torch.Tensor, example: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().permute(memory_order(example)).contiguous()
    if tensor.is_floating_point() and tensor.dtype != torch.float16 and tensor.element_size() in _BITS:
        tensor = tensor.view(_BITS[tensor.element_size()])  # numpy has no such type
    return tensor.numpy()


def _to_tensor(array: np.ndarray, example: torch.Tensor) -> torch.Tensor:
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


class Executor:
    """Runs lowered programs, from any number of threads, on ``jobs`` worker processes.

    ``timeout`` is in seconds, for one run of one delegate. ``tosa_of`` gives the TOSA of a delegate that
    holds something else, as those for Ethos-U and VGF do.
    """

    def __init__(
        self, jobs: int = 1, timeout: float = 60, tosa_of: Callable[[Any], bytes] | None = None
    ) -> None:
        self.jobs = jobs
        self._tosa_of = tosa_of
        self._pool = WorkerPool(jobs, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers and remove their files."""
        self._pool.close()

    def run(
        self,
        program: ExportedProgram,
        inputs: Sequence[Any],
        on_delegate: DelegateHook | None = None,
        state: State | None = None,
        inner: list[torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        """The flat user outputs of a lowered edge ``program`` for its flat user ``inputs``.

        ``on_delegate`` is told each delegate, its inputs, and its outputs or None if it could not run.
        ``state`` carries the updated buffers from call to call. ``inner`` gets each quantized tensor that a
        delegate takes or computes.
        """
        interpreter = _Interpreter(program.graph_module, functools.partial(self._call, on_delegate, inner))
        with torch.no_grad():
            outputs = interpreter.run(*graph_inputs(program, inputs, state))
        if state is not None:
            state.update(new_state(program, outputs))
        return user_outputs(program, outputs)

    def _call(
        self,
        hook: DelegateHook | None,
        inner: list[torch.Tensor] | None,
        delegate: Any,
        inputs: Sequence[Any],
    ) -> list[torch.Tensor]:
        outputs = None
        try:
            outputs = self.run_delegate(delegate, inputs, inner)
            return outputs
        finally:
            if hook:
                hook(delegate, inputs, outputs)

    def tosa(self, delegate: Any) -> bytes:
        """The TOSA flatbuffer of a ``LoweredBackendModule``."""
        if delegate.backend_id == "TOSABackend":
            return bytes(delegate.processed_bytes)
        if self._tosa_of is None:
            raise ExecutionError(f"a delegate of {delegate.backend_id} holds no TOSA")
        return self._tosa_of(delegate)

    def run_delegate(
        self, delegate: Any, inputs: Sequence[Any], inner: list[torch.Tensor] | None = None
    ) -> list[torch.Tensor]:
        """The outputs of one ``LoweredBackendModule``."""
        if not all(isinstance(each, torch.Tensor) for each in inputs):
            raise ExecutionError("a size crosses the delegate's boundary; TOSA takes tensors only")
        program = delegate.original_module
        names = program.graph_signature.user_inputs
        declared = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
        arrays = [_to_array(each, node.meta["val"]) for each, node in zip(inputs, declared, strict=True)]
        dtypes = [str(each.dtype).removeprefix("torch.") for each in inputs]
        specs = {spec.key: bytes(spec.value) for spec in delegate.compile_specs}
        level = "EIGHTK" if b"+8k" in specs.get("tosa_spec", b"").lower() else "NONE"
        results = self._pool.run(self.tosa(delegate), arrays, dtypes, level, inner is not None)
        returned = user_outputs(program, program.graph.output_node().args[0])
        if inner is not None:
            inner += [*inputs, *(torch.from_numpy(each.copy()) for each in results)]
            del results[len(returned) :]
        if len(results) != len(returned):
            raise ExecutionError(f"the TOSA graph returns {len(results)} tensors, not {len(returned)}")
        return [_to_tensor(each, node.meta["val"]) for each, node in zip(results, returned, strict=True)]


class ReferenceRunner(Executor):
    """Runs the method that takes a sample."""

    def load(self, methods: Sequence[Method]) -> None:
        self.methods = methods
        self._tosa_of = {
            key: each.tosa for method in methods for key, each in method.delegates.items()
        }.__getitem__

    def run_sample(self, sample: Sample) -> list[Any]:
        return self.run(method_for(self.methods, sample).lowered, sample.inputs)
