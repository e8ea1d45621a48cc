"""A model that has been exported, with what it takes to call it on flat inputs."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram, ShapesCollection

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.graphs import Result, State, changed
from arm_passes.model.size_one import has_mistraced_slice, keep_size_one, with_ones_named
from arm_passes.model.sizes import SizeSpace, example_inputs
from arm_passes.upstream.torch_private import UserError, pytree, size_oblivious


@dataclass(frozen=True)
class Recipe:
    """How the user quantizes and compiles. ``converted`` is the model as they have already quantized it."""

    quantizer: Any = None
    quantization_config: Any = None
    compile_spec: Any = None
    converted: torch.nn.Module | ExportedProgram | None = None

    @property
    def quantizes(self) -> bool:
        return any(each is not None for each in (self.quantizer, self.quantization_config, self.converted))


@dataclass
class Source:
    """A model as the user gave it. ``passes_from`` is its file, if that has passes or a recipe of its own."""

    model: torch.nn.Module | ExportedProgram
    args: tuple = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    recipe: Recipe = field(default_factory=Recipe)
    passes_from: Path | None = None
    metric: Callable[[Any, Any], Any] | None = None
    preprocess: Callable[[Any], Any] | None = None


def cloned(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), tree)


def _call(module: torch.nn.Module, args: tuple, kwargs: dict[str, Any], state: State) -> Result:
    """Calls ``module`` on copies, so that it is left as it was even if it updates its buffers or inputs."""
    before = {**dict(module.named_buffers()), **state}
    buffers, inputs = cloned(before), cloned((args, kwargs))
    with torch.no_grad():
        outputs = pytree.tree_leaves(torch.func.functional_call(module, buffers, *inputs))
    given, after = (dict(enumerate(pytree.tree_leaves(each))) for each in ((args, kwargs), inputs))
    return Result(outputs, state | changed(before, buffers), changed(given, after))


class Model:
    """An exported ``program``, its flat ``example`` inputs, and the ``space`` of sizes that it declares.

    Calling it runs the reference: the eager ``module`` if there is one, and the program if not.
    ``feedback`` has the inputs that the caller fills from the call before, each with the index of its output.
    """

    def __init__(self, program: ExportedProgram, module: torch.nn.Module | None = None) -> None:
        self.program = program
        self.example = cloned(example_inputs(program))
        self.space = SizeSpace(program, self.example)
        self._module = program.module(check_guards=False) if module is None else module
        self.feedback: dict[str, int] = {}
        self._lock = threading.Lock()

    def arguments(self, inputs: Sequence[Any]) -> tuple[tuple, dict[str, Any]]:
        """Copies of flat ``inputs``, as the model's positional and keyword arguments."""
        return pytree.tree_unflatten(cloned(list(inputs)), self.program.call_spec.in_spec)

    def call(self, inputs: Sequence[Any], state: State | None = None) -> Result:
        """One call from ``state``, or from the initial one."""
        with self._lock:
            return _call(self._module, *self.arguments(inputs), state or {})

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return self.call(inputs).outputs

    @functools.cached_property
    def updates_state(self) -> bool:
        return bool(self.program.graph_signature.buffers_to_mutate or self.call(self.example).state)

    def runs(self, inputs: Sequence[Any]) -> bool:
        try:
            self(inputs)
        except Exception:
            return False
        return True


@contextlib.contextmanager
def evaluating(module: object) -> Iterator[bool]:
    """Hold ``module`` in evaluation mode. Yields whether any of it was in training mode."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    training = [part for part in parts if part.training]
    try:
        for part in training:
            part.training = False  # An exported program's module raises on eval().
        yield bool(training)
    finally:
        for part in training:
            part.training = True


def _export(module: torch.nn.Module, source: Source) -> ExportedProgram:
    with torch.no_grad():  # Otherwise writing a weight's result into a buffer or an input can be refused.
        program = torch.export.export(
            module, cloned(source.args), cloned(source.kwargs), dynamic_shapes=source.dynamic_shapes
        )
    if named := with_ones_named(source.dynamic_shapes):
        with contextlib.suppress(UserError):  # An example of size 1 has fixed that size.
            keep_size_one(program, stand_in(replace(source, dynamic_shapes=named)).space)
    return program


def export_model(source: Source) -> Model:
    if isinstance(source.model, ExportedProgram):
        return Model(source.model)
    try:
        _call(source.model, source.args, source.kwargs, {})
    except Exception as error:
        raise UsageError(f"the model does not run on its example inputs: {summarize(error)}") from error
    shapes = source.dynamic_shapes
    if isinstance(shapes, ShapesCollection):  # It knows the tensors by identity, and export is given copies.
        shapes = shapes.dynamic_shapes(source.model, source.args, source.kwargs)
    export = functools.partial(_export, source.model, replace(source, dynamic_shapes=shapes))
    program = export()
    if has_mistraced_slice(program):
        # The model may have read that length. This is not the first try, because it needs more guards. If it
        # fails, the comparison with the module shows whether the first program is right.
        with contextlib.suppress(Exception), size_oblivious():
            program = export()
    return Model(program, source.model)


def stand_in(source: Source) -> Model:
    """A ``Model`` with the module's inputs and declared ranges but an empty graph; calls run the module."""
    assert isinstance(source.model, torch.nn.Module)
    empty = torch.nn.Module()
    empty.forward = functools.wraps(source.model.forward)(lambda *args, **kwargs: torch.zeros(()))
    return Model(export_model(replace(source, model=empty)).program, source.model)


def export_like(model: Model, module: torch.nn.Module) -> ExportedProgram:
    """Export ``module`` with the inputs and ranges of ``model``."""

    def export(named: bool) -> ExportedProgram:
        args, kwargs = model.arguments(model.example)
        declared = model.space.dynamic_shapes(named=named)
        leaves = zip(model.space.names, pytree.tree_leaves((args, kwargs)), strict=True)
        shapes = ShapesCollection()
        for name, leaf in leaves:
            if torch.is_tensor(leaf) and declared[name]:
                shapes[leaf] = declared[name]
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)

    try:
        return export(named=True)
    except (UserError, AssertionError):
        # Ranges from Dim.AUTO come with guards, which named dimensions refuse. torch fails an assertion
        # while it words that refusal, if a guard's bound is a fraction.
        return keep_size_one(export(named=False), model.space)
