"""Runs the instructions of a ``.pte``: its kernels in torch, and its delegates on the host.

Unlike ExecuTorch's own runtime, this needs no compiler, and shows the quantized tensors on the way.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from arm_passes.model.errors import ExecutionError
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.running.base import name_for
from arm_passes.running.delegates import input_count
from arm_passes.running.reference import Executor
from arm_passes.upstream.pte import StoredMethod
from arm_passes.upstream.torch_private import pytree, schema_of


@functools.cache
def _kernel(name: str, overload: str) -> tuple[Any, list[Any]]:
    """The operator that returns what an out variant writes, and the arguments of that variant."""
    packet = operator.attrgetter(name.replace("::", "."))(torch.ops)
    stored = getattr(packet, overload or "default")

    def taken(variant: Any) -> list[Any]:
        return [(each.name, str(each.type)) for each in schema_of(variant).arguments if not each.is_out]

    variants = (getattr(packet, each) for each in packet.overloads())
    functional = [each for each in variants if not any(a.is_out for a in schema_of(each).arguments)]
    wanted = taken(stored)
    # A factory's out variant lacks the arguments that its result's type stands for.
    alike = [each for each in functional if [a for a in taken(each) if a in wanted] == wanted]
    best = stored if stored in functional else min(alike, key=lambda each: len(taken(each)))
    return best, schema_of(stored).arguments


class _Instance:
    def __init__(self, method: StoredMethod, executor: Executor) -> None:
        self.method, self._executor = method, executor
        self._values: dict[int, Any] = {}
        self.inner: list[torch.Tensor] = []
        self.unset: set[int] = set()

    def __getitem__(self, index: int) -> Any:
        method = self.method
        if index not in self._values and method.is_tensor(index):
            if (stored := method.stored(index)) is None:
                self.unset.add(index)
                stored = torch.zeros_like(method.declared(index), device="cpu")
            self._values[index] = stored
        if index in self._values:
            return self._values[index]
        value, kind = method.values[index], type(method.values[index]).__name__
        if kind in ("IntList", "TensorList", "OptionalTensorList"):
            return [None if each < 0 else self[each] for each in value.items]
        plain = next(iter(vars(value).values()), None)
        return float(plain) if kind == "Double" else plain  # type: ignore[arg-type]

    def _run_kernel(self, name: str, overload: str, slots: list[int]) -> None:
        if name == "executorch_prim::et_view":
            self._values[slots[-1]] = self[slots[0]].reshape(self[slots[1]])
            return
        kernel, arguments = _kernel(name, overload)
        if name == "aten::copy_" and slots[0] not in self._values:  # A buffer that is written, never read.
            self._values[slots[0]] = torch.zeros_like(self.method.declared(slots[0]), device="cpu")
        given = {
            each.name: self[slot] for each, slot in zip(arguments, slots, strict=False) if not each.is_out
        }
        targets = [slot for each, slot in zip(arguments, slots, strict=False) if each.is_out] or slots[-1:]
        targets = [each for slot in targets for each in getattr(self.method.values[slot], "items", [slot])]
        parameters = schema_of(kernel).arguments
        for each in parameters:
            if "ScalarType" in str(each.real_type) and given.get(each.name) is not None:
                given[each.name] = self.method.dtype(given[each.name])
            elif each.name == "dtype" and each.kwarg_only:
                given[each.name] = self.method.declared(targets[0]).dtype
        named = {
            each.name: given.pop(each.name) for each in parameters if each.kwarg_only and each.name in given
        }
        results = pytree.tree_leaves(kernel(*given.values(), **named))
        self.inner += results if "::quantize_" in name else []
        self._values.update(zip(targets, results, strict=False))

    def _run_delegate(self, index: int, slots: list[int]) -> None:
        delegate = self.method.delegates[index]
        count = input_count(delegate.backend_id, delegate.processed_bytes)
        declared = [self.method.declared(each) for each in slots]
        inputs = [self[each] for each in slots[:count]]
        outputs = self._executor.run_delegate(
            delegate, inputs, declared[:count], declared[count:], self.inner
        )
        self._values.update(zip(slots[count:], outputs, strict=True))

    def take_state(self, other: "_Instance") -> None:
        for name, slot in self.method.state.items():
            if name in other.method.state:
                self._values[slot] = other[other.method.state[name]]

    def call(self, inputs: Sequence[Any]) -> Result:
        method, position, self.inner = self.method, 0, []
        for slot, value in zip(method.plan.inputs, inputs, strict=True):
            if torch.is_tensor(value) and any(map(operator.gt, value.shape, method.declared(slot).shape)):
                raise ExecutionError(f"the file plans memory for {list(method.declared(slot).shape)} at most")
            self._values[slot] = value.clone() if torch.is_tensor(value) else value
        while position < len(method.instructions):
            step, position = method.instructions[position], position + 1
            match type(step).__name__:
                case "KernelCall":
                    kernel = method.plan.operators[step.op_index]
                    self._run_kernel(kernel.name, kernel.overload, step.args)
                case "DelegateCall":
                    self._run_delegate(step.delegate_index, step.args)
                case "MoveCall":
                    self._values[step.move_to] = self[step.move_from]
                case "JumpFalseCall" if not self[step.cond_value_index]:
                    position = step.destination_instruction
        outputs = [
            each.clone() if torch.is_tensor(each) else each
            for each in map(self.__getitem__, method.plan.outputs)
        ]
        return Result(outputs, inner=self.inner)


class StoredRunner:
    """``shapes`` names the methods to run, and says which takes which; a dynamic one has none.

    Calls of several methods share their state. ``lacks_state`` becomes true once a method reads a buffer for
    which the file has no value.
    """

    def __init__(
        self, executor: Executor, methods: dict[str, StoredMethod], shapes: dict[str, Shapes]
    ) -> None:
        self._executor, self._methods, self._shapes = executor, methods, shapes
        self.lacks_state = False

    def run_calls(self, calls: Sequence[Sample]) -> list[Result]:
        results = []
        instance: _Instance | None = None
        for call in calls:
            method = self._methods[name_for(self._shapes, call)]
            if instance is None or instance.method is not method:
                earlier, instance = instance, _Instance(method, self._executor)
                if earlier:
                    instance.take_state(earlier)
            with torch.no_grad():
                results.append(instance.call(call.inputs))
            self.lacks_state |= bool(instance.unset)
        return results
