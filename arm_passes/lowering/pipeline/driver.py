"""Runs Arm's pipelines with our pass list, and keeps the graph legal between passes.

Legal means: no raw SymInt, no guard beyond the declared ranges, and every size computed once, from the
inputs. A delegate takes this path when its nodes carry our partitioner's mark; all others stay stock.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from executorch.exir.backend.backend_details import PreprocessResult
from executorch.exir.pass_base import PassResult
from torch.export import ExportedProgram
from torch.fx import GraphModule

from arm_passes.lowering.faults import EXPECTED, is_our_bug, warn_of_bug, warn_of_crash
from arm_passes.lowering.marks import Lowered, facts_in, is_marked, pop_dry_run_result, settle_marked
from arm_passes.lowering.pipeline.culprit import find_culprit
from arm_passes.lowering.pipeline.observer import Observer, Step, observers
from arm_passes.lowering.pipeline.pass_list import corrected_passes
from arm_passes.lowering.provenance import named_nodes
from arm_passes.passes.pipeline import Stage, When
from arm_passes.symbolic import repair_raw_symints
from arm_passes.symbolic.canonical import has_dynamic_shapes, reroot_sizes
from arm_passes.symbolic.declared import shape_env_of
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream import exir, seams
from arm_passes.upstream.arm import missing
from arm_passes.upstream.dumps import collecting_dumps, write_dumps
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.upstream.tracing import retrace
from arm_passes.upstream.tracing.caches import collecting_rarely
from arm_passes.upstream.tracing.fake_results import reusing_fake_results

_stage: ContextVar[Stage | None] = ContextVar("stage", default=None)
_stop_at_tosa: ContextVar[bool] = ContextVar("stop_at_tosa", default=False)
_listings: ContextVar[list[Any]] = ContextVar("listings")


def is_users_pass(graph_pass: Any) -> bool:
    """Whether a pass comes from neither ExecuTorch nor this package."""
    return (getattr(graph_pass, "__module__", None) or "").split(".")[0] not in ("executorch", "arm_passes")


class _PassRunner:
    """Wraps one pass of a pass list: informs observers, and keeps the graph legal afterwards."""

    def __init__(
        self, graph_pass: Any, program: ExportedProgram | None, dynamic: bool, checkpoint: list[GraphModule]
    ) -> None:
        self.graph_pass, self.correcting, self.dynamic = graph_pass, _stage.get() is not None, dynamic
        # A list's passes share this copy of the current graph. It is emptied when the graph changes.
        self.checkpoint = checkpoint
        self.__name__ = _name_of(graph_pass)
        self.exported_program = program  # Arm's pass manager points this at the copy that it works on.

    def __call__(self, graph_module: GraphModule) -> PassResult | None:
        step = Step(self.__name__, self.graph_pass, graph_module, self.exported_program)
        watchers = observers.get()
        for observer in watchers:
            observer.pass_started(step)
        try:
            result = self._run_around_faults(graph_module)
            if result is None:
                return None
            step.graph_module, step.modified = result.graph_module, result.modified
            if watchers and step.modified and step.program and step.program.graph_module is graph_module:
                exir.set_graph_module(step.program, step.graph_module)
            for observer in watchers:
                observer.pass_finished(step)
            if self.correcting and self.dynamic and (step.modified or is_users_pass(self.graph_pass)):
                step.modified |= _make_legal(step.graph_module)
        except Exception as error:
            if not hasattr(error, "node"):
                error.node = find_culprit(error, graph_module, self._run_regardless)  # type: ignore[attr-defined]
            for observer in watchers:
                observer.pass_failed(step, error)
            raise
        return PassResult(step.graph_module, step.modified)

    def _run_around_faults(self, graph_module: GraphModule) -> PassResult | None:
        """Before partitioning, a pass leaves alone each operator that it declines or that stock crashes on.

        It starts again from a copy, since it may have been halfway through an edit. If the backend cannot
        lower that operator either, the partitioner says so. A bug in a pass of ours that is not optional is
        raised, and so is an error that no single operator explains: skipping would lose corrections.
        So is any error of a pass that needs every operator.
        """
        if not self.correcting or _stage.get() is Stage.BACKEND or is_users_pass(self.graph_pass):
            self.checkpoint.clear()
            return self._run(graph_module, self.graph_pass)
        if not self.checkpoint:
            self.checkpoint.append(retrace.copy_of(graph_module))
        (before,), has_hidden = self.checkpoint, False
        while True:
            try:
                result = self._run(graph_module, self.graph_pass)
                break
            except (UnsupportedReleaseError, MemoryError):
                raise
            except Exception as error:
                if getattr(self.graph_pass, "needs_every_operator", False):
                    raise
                is_bug = is_our_bug(error, self.graph_pass)
                if is_bug and not getattr(self.graph_pass, "is_optional", False):
                    raise
                if not (culprit := find_culprit(error, before, self._run_regardless)):
                    raise
                if is_bug:
                    warn_of_bug(error, self.__name__, "The pass leaves that operator as it is")
                elif not isinstance(error, EXPECTED):
                    warn_of_crash(error, self.__name__, culprit)
                retrace.hide(culprit)
                graph_module, has_hidden = retrace.copy_of(before), True
        if has_hidden:
            result = PassResult(result.graph_module if result else graph_module, True)
            retrace.reveal(result.graph_module)
        if result is None or result.modified:
            self.checkpoint.clear()
        return result

    def _run_regardless(self, graph_module: GraphModule) -> PassResult | None:
        """Arm skips a pass that has nothing to do, which would hide the operator on which it fails."""
        graph_pass = self.graph_pass
        if hasattr(graph_pass, "should_run_pass"):
            graph_pass = copy.copy(graph_pass)
            graph_pass.should_run_pass = lambda _: True
        return self._run(graph_module, graph_pass)

    def _run(self, graph_module: GraphModule, graph_pass: Any) -> PassResult | None:
        with ExitStack() as stack:
            # A user's pass runs as it was written, so that an observer sees what it really does.
            if self.correcting and not is_users_pass(graph_pass):
                graph_pass = retrace.with_cheap_retrace(graph_pass)
                if self.dynamic:
                    stack.enter_context(retrace.sizes_as_nodes(graph_module))
            program = self.exported_program
            if program and program.graph_module is graph_module and hasattr(graph_pass, "exported_program"):
                stack.callback(setattr, graph_pass, "exported_program", graph_pass.exported_program)
                graph_pass.exported_program = program
            return graph_pass(graph_module)


def _name_of(graph_pass: Any) -> str:
    return getattr(graph_pass, "__name__", type(graph_pass).__name__)


@cache
def _runner_class(name: str) -> type[_PassRunner]:
    """A subclass named like the pass, because torch's pass manager names a failing pass by its class."""
    return type(name, (_PassRunner,), {})


def _runners(passes: list[Any], program: ExportedProgram | None, dynamic: bool) -> list[_PassRunner]:
    checkpoint: list[GraphModule] = []
    return [_runner_class(_name_of(each))(each, program, dynamic, checkpoint) for each in passes]


def run_stage(stage: Stage, graph_module: GraphModule, facts: When = When.ALWAYS) -> GraphModule:
    """Runs a stage that has only our passes, within ``correcting``."""
    for runner in _runners(corrected_passes([], stage, facts), None, has_dynamic_shapes(graph_module.graph)):
        graph_module = runner(graph_module).graph_module  # type: ignore[union-attr]
    return graph_module


def edit_program(stage: Stage, program: ExportedProgram, facts: When = When.ALWAYS) -> bool:
    """Runs a stage of our own passes on a whole edge program, in place. Returns whether it changed."""

    def run(graph_pass: Any, edited: ExportedProgram, left_alone: Collection[str] = ()) -> bool:
        graph_pass.exported_program = edited
        for name, node in named_nodes(edited.graph_module) if left_alone else ():
            if name in left_alone:
                retrace.hide(node)
        modified = graph_pass.call(edited.graph_module).modified
        retrace.reveal(edited.graph_module)
        return modified

    def run_around_faults(graph_pass: Any) -> bool:
        """Rehearses on a copy, to find the operators that the pass must leave alone."""
        graph_pass.exported_program, left_alone = program, set[str]()
        while any(map(graph_pass.is_due, graph_modules(program.graph_module))):
            rehearsal = exir.copy_sharing_weights(program)
            names = {node: name for name, node in named_nodes(rehearsal.graph_module)}
            try:
                would_change = run(graph_pass, rehearsal, left_alone)
            except Exception as error:
                if not isinstance(error, EXPECTED):
                    warn_of_bug(error, _name_of(graph_pass))
                culprit = names.get(getattr(error, "node", None))  # type: ignore[arg-type]
                if culprit is None or culprit in left_alone:
                    return False
                graph_pass.exported_program = program
                left_alone.add(culprit)
            else:
                return would_change and run(graph_pass, program, left_alone)
        return False

    passes = corrected_passes([], stage, facts)
    if changed := [
        each for each in passes if (run_around_faults(each) if each.is_optional else run(each, program))
    ]:
        exir.set_graph_module(program, program.graph_module)  # An output may have a new name.
    return bool(changed)


def _make_legal(graph_module: GraphModule) -> bool:
    changed = repair_raw_symints(graph_module, mode="input-rooted") > 0
    for module in graph_modules(graph_module):
        if reroot_sizes(module.graph):
            module.recompile()
            changed = True
    return changed


class _Stopped(Exception):
    """Carries a delegate's TOSA out of a backend that would go on to compile it."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered


class _Callbacks:
    def before_cutting(self, program: ExportedProgram, tags: dict[str, Any]) -> bool:
        return settle_marked(program, tags)

    def is_correcting(self) -> bool:
        return _stage.get() is not None

    def passes(self, passes: list[Any], graph_module: GraphModule, program: Any) -> list[Any]:
        pipeline = _stage.get()
        if (pipeline is None and not observers.get()) or any(isinstance(p, _PassRunner) for p in passes):
            return passes
        dynamic = has_dynamic_shapes(graph_module.graph)
        if pipeline is not None:
            passes = corrected_passes(
                passes, pipeline, facts_in(program) | (When.DYNAMIC if dynamic else When.ALWAYS)
            )
            _listings.get().append(pipeline)
        return _runners(passes, program, dynamic)

    def preprocess(
        self, stock: Callable[[Any, Any], Any], program: ExportedProgram, compile_spec: Any
    ) -> Any:
        if not _stop_at_tosa.get() and (tried := pop_dry_run_result(program)) is not None:
            write_dumps(tried.dumps, compile_spec, program)
            if tried.program is not None:
                exir.adopt(program, tried.program)
            return PreprocessResult(processed_bytes=tried.tosa)
        for observer in observers.get():
            observer.delegate_started(program)
        with ExitStack() as stack:
            if is_marked(program):
                stack.enter_context(correcting(Stage.BACKEND, program.graph_module))
            if _stop_at_tosa.get():
                compile_spec, dumps = stack.enter_context(collecting_dumps(compile_spec))
            result = stock(program, compile_spec)
        for observer in observers.get():
            observer.delegate_finished(result.processed_bytes)
        if _stop_at_tosa.get():
            raise _Stopped(Lowered(result.processed_bytes, program, dumps))
        return result


def install() -> None:
    """Connects the driver to Arm's backend. Stock classes behave as before."""
    seams.install(_Callbacks())


@contextmanager
def correcting(pipeline: Stage, graph_module: GraphModule) -> Iterator[None]:
    """On this thread, Arm's pass manager runs our version of ``pipeline``."""
    install()
    listings: list[Any] = []
    tokens = _stage.set(pipeline), _listings.set(listings)
    try:
        with no_new_guards(shape_env_of(graph_module)), reusing_fake_results(), collecting_rarely():
            yield
    finally:
        _stage.reset(tokens[0])
        _listings.reset(tokens[1])
    if not listings and pipeline is not Stage.PRE_DECOMPOSITION:
        raise missing(f"pass manager through which its {pipeline.value} passes can be swapped")


def lower_to_tosa(program: ExportedProgram, backend_id: str, compile_specs: list[Any]) -> Lowered:
    """Takes a copy of one partition's program through its backend, as far as TOSA."""
    install()
    token = _stop_at_tosa.set(True)
    try:
        exir.backend_named(backend_id).preprocess(copy.deepcopy(program), compile_specs)
    except _Stopped as stopped:
        return stopped.lowered
    finally:
        _stop_at_tosa.reset(token)
    raise missing(f"call to TOSABackend._preprocess in {backend_id}")


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Reports to ``observer`` what Arm's pipelines do on this thread."""
    install()
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


def relower(lowered_module: Any) -> bytes:
    """The TOSA of an Arm delegate, lowered again by the pipeline that made it."""
    program, specs = lowered_module.original_module, lowered_module.compile_specs
    return lower_to_tosa(program, lowered_module.backend_id, specs).tosa
