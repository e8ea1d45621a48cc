"""Whether each Ethos-U command stream in the final file computes exactly what its TOSA does."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import fx

from arm_passes.lowering.pipeline.driver import observing, relower
from arm_passes.lowering.pipeline.observer import Observer, Step
from arm_passes.model.errors import (
    ExecutionError,
    KilledError,
    TimedOutError,
    UncheckedStreamError,
    summarize,
)
from arm_passes.model.lower import Method
from arm_passes.model.words import count
from arm_passes.running.reference import DelegateCall, Executor, declared_ports, to_array
from arm_passes.upstream import hardware
from arm_passes.upstream.pte import StoredDelegate, read_methods
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.search import Verdict, attempt
from arm_passes.verification.report.data import Finding, Outcome, versions

STAGE = "command-stream"
_MOST_CALLS = 12  # of each delegate. Vela's faults depend on shapes, hardly on values.
_ASSUMED = (
    "The command stream ran on an interpreter that follows vela's source, and that was never compared with a "
    "device. Cycles are vela's estimate."
)


class RecordedCalls:
    """Keeps the first calls of each Ethos-U delegate on the reference model, so that none is run twice."""

    def __init__(self) -> None:
        self.of: dict[Any, list[DelegateCall]] = defaultdict(list)

    def __call__(self, call: DelegateCall) -> None:
        calls = self.of[call.delegate]
        if call.delegate.backend_id == "EthosUBackend" and call.outputs and len(calls) < _MOST_CALLS:
            inputs, outputs = ([each.clone() for each in side] for side in (call.inputs, call.outputs))
            calls.append(DelegateCall(call.delegate, inputs, outputs, []))


class _LastGraph(Observer):
    def __init__(self) -> None:
        self.nodes: dict[str, fx.Node] = {}

    def pass_finished(self, step: Step) -> None:
        self.nodes = {node.name: node for node in step.graph_module.graph.nodes}


def _blame(
    executor: Executor, call: DelegateCall, arrays: list[np.ndarray], flags: list[str]
) -> Verdict | None:
    if (culprit := executor.pool.locate(executor.tosa(call.delegate), flags, arrays)) is None:
        return None
    with observing(last := _LastGraph()):
        relower(call.delegate)
    # A tensor has its node's name, with a suffix if the serializer made several operators of that node.
    names = [name for name in last.nodes if culprit.tensor.startswith(name)]
    node = last.nodes[max(names, key=len)] if names else None
    return Verdict(blame_on("vela", node), f"the first operator that differs is a {culprit.operator}")


def _difference(
    executor: Executor,
    stored: StoredDelegate,
    call: DelegateCall,
    arrays: list[np.ndarray],
    fast_bytes: int | None,
) -> str:
    returned = declared_ports(call.delegate.original_module)[1]
    try:
        results = executor.run_stream(stored, arrays, returned, fast_bytes)
    except (UncheckedStreamError, KilledError, TimedOutError):
        raise
    except ExecutionError as error:
        return str(error)
    for actual, output, example in zip(results, call.outputs or (), returned, strict=True):
        expected = to_array(output, example)
        if wrong := np.count_nonzero(actual != expected):
            most = np.abs(actual.astype(np.int64) - expected).max()
            return f"{wrong:,} of {expected.size:,} values differ from its TOSA's, by up to {most:,} steps"
    return ""


def _as_stored(delegate: Any, candidates: Sequence[StoredDelegate]) -> StoredDelegate:
    blocks = hardware.with_named_data(bytes(delegate.processed_bytes), {})
    return next(x for x in candidates if hardware.with_named_data(x.processed_bytes, x.named_data) == blocks)


def check_streams(
    pte: bytes,
    methods: Sequence[Method],
    as_stored: Sequence[Method],
    calls: RecordedCalls,
    executor: Executor,
    flags: list[str],
) -> tuple[Outcome, bool]:
    """Also tells whether the only findings are streams that could not be run. ``flags`` are vela's.

    ``as_stored`` has the same methods as the file holds them, with their streams moved onto shared weights.
    """
    stored, unchecked, runs = read_methods(pte), [], 0
    moved = {
        a: b
        for x, y in zip(methods, as_stored, strict=True)
        for a, b in zip(x.delegates, y.delegates, strict=True)
    }
    for method, delegate in ((owner, each) for owner in methods for each in owner.delegates):
        shapes, own = method.shapes or None, _as_stored(moved[delegate], stored[method.name].delegates)
        try:
            if not calls.of[delegate]:
                raise UncheckedStreamError("no input reached it")
            for call in calls.of[delegate]:
                declared, runs = declared_ports(delegate.original_module)[0], runs + 1
                arrays = [to_array(*pair) for pair in zip(call.inputs, declared, strict=True)]
                if problem := _difference(
                    executor, own, call, arrays, method.delegates[delegate].fast_scratch_bytes
                ):
                    verdict = attempt(functools.partial(_blame, executor, call, arrays, flags))
                    message = f"vela {versions()['ethos-u-vela']} compiles {method.name} wrongly: {problem}"
                    message += f"; {verdict.remark}" if verdict.remark else ""
                    finding = Finding(STAGE, message, verdict.blame or blame_on("vela", None), shapes)
                    return Outcome(STAGE, "vela's stream differs from its TOSA", [finding]), False
        except ExecutionError as error:
            message = f"a command stream of {method.name} was not checked: {summarize(error)}. "
            unchecked.append(
                Finding(
                    STAGE, message + "--allow-unchecked-stream writes the file all the same", shapes=shapes
                )
            )
    summary = (
        f"{count(len(unchecked), 'stream')} not run"
        if unchecked
        else f"{count(runs, 'run')}, each exactly as the reference model"
    )
    return Outcome(STAGE, summary, unchecked, notes=[_ASSUMED]), bool(unchecked)
