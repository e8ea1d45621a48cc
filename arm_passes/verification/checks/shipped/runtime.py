"""Whether ExecuTorch's own runtime loads the file, and computes with it what was checked.

The runtime's kernels round otherwise than torch's, and a delegate can turn one step into many. So the
reference gets the results of the runtime's own delegate calls, and the inputs of those are compared too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from arm_passes.model.errors import ExecutionError, UsageError, summarize
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.model.words import count
from arm_passes.running.base import Runner, name_for
from arm_passes.running.compare import Tolerance, compare
from arm_passes.running.reference import Executor, to_tensor
from arm_passes.running.runtime.backends import Call
from arm_passes.running.runtime.build import host_library
from arm_passes.running.runtime.remote import shared_runtime
from arm_passes.upstream.pte import read_methods
from arm_passes.verification.report.data import Finding, Outcome

STAGE = "runtime"
_EXECUTORCHS = ("aten::", "dim_order_ops::", "executorch_prim::", "quantized_decomposed::")


class _Differs(Exception):
    pass


class _Replay(Executor):
    """Answers each call of a delegate with the results that the runtime got for it."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = iter(calls)

    def run_delegate(
        self,
        delegate: Any,
        inputs: Sequence[Any],
        declared: Sequence[torch.Tensor],
        returned: Sequence[torch.Tensor],
        inner: Any = None,
    ) -> list[torch.Tensor]:
        call = next(self._calls, None)
        if call is None or (len(call.inputs), len(call.outputs)) != (len(declared), len(returned)):
            raise _Differs("other delegates are called")
        given = [to_tensor(*pair) for pair in zip(call.inputs, declared, strict=True)]
        steps = [1.0 if each.dtype in (torch.int8, torch.uint8, torch.int16) else None for each in inputs]
        names = [f"input {index} of a delegate" for index in range(len(inputs))]
        if problem := compare(given, inputs, Tolerance(steps=steps), names).problem:
            raise _Differs(problem)
        return [to_tensor(*pair) for pair in zip(call.outputs, returned, strict=True)]


def _missing_kernels(pte: bytes) -> Iterator[Finding]:
    """An operator of the user's own may have a kernel in their build, so it is a warning."""
    used = {
        (each.name, each.overload) for method in read_methods(pte).values() for each in method.plan.operators
    }
    known = shared_runtime().call("kernels")
    for name in sorted({".".join(filter(None, each)) for each in used} - known):
        if name.startswith(_EXECUTORCHS):
            yield Finding(STAGE, f"the file does not load: ExecuTorch's runtime has no kernel for {name}")
        else:
            yield Finding(
                STAGE, f"the file was not run: your runtime must bring a kernel for {name}", fatal=False
            )


@dataclass(frozen=True)
class CallSequence:
    """``calls`` of one instance of the program, whose methods take these ``shapes``.

    ``reference`` makes the runner that they are compared with, from the executor of its delegates.
    """

    calls: Sequence[Sample]
    shapes: dict[str, Shapes]
    reference: Callable[[Executor], Runner]
    tolerance: Tolerance


def _problem(pte: bytes, share_state: bool, sequence: CallSequence, timeout: float) -> str:
    named = [(name_for(sequence.shapes, each), each.inputs) for each in sequence.calls]
    try:
        results, seen = shared_runtime().call(
            "run_watched", pte, share_state, named, timeout=timeout * len(named)
        )
    except ExecutionError as error:
        return f"ExecuTorch's runtime fails on the file: {summarize(error)}"
    try:
        for outputs, due in zip(
            results, sequence.reference(_Replay(seen)).run_calls(sequence.calls), strict=True
        ):
            # The runtime returns the inputs that a method updates too, ahead of its outputs.
            if problem := compare(
                outputs[len(outputs) - len(due.outputs) :], due.outputs, sequence.tolerance
            ).problem:
                raise _Differs(problem)
    except _Differs as problem:
        return f"with ExecuTorch's own kernels, unlike with torch's, {problem}"
    return ""


def check_runtime(
    pte: bytes, share_state: bool, sequences: Sequence[CallSequence], timeout: float
) -> Outcome | str:
    """The outcome, or the reason why this machine cannot run the file."""
    if missing := list(_missing_kernels(pte)):
        return Outcome(STAGE, f"{count(len(missing), 'kernel')} missing", missing)
    try:
        host_library()
    except UsageError as error:
        return str(error)
    for sequence in sequences:
        if problem := _problem(pte, share_state, sequence, timeout):
            return Outcome(
                STAGE,
                "wrong in executorch.runtime",
                [Finding(STAGE, problem, shapes=sequence.calls[0].shapes)],
                sequence.calls[0],
            )
    return Outcome(
        STAGE,
        f"{count(sum(len(each.calls) for each in sequences), 'call')} in executorch.runtime, as checked",
    )
