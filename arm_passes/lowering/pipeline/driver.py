"""Runs Arm's pipelines with our pass list, and the stages that have only our passes.

A delegate takes this path when its nodes carry our partitioner's mark; all others stay stock.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from executorch.exir.backend.backend_details import PreprocessResult
from torch.export import ExportedProgram
from torch.fx import GraphModule

from arm_passes.lowering.faults import EXPECTED, warn_of_bug
from arm_passes.lowering.marks import Lowered, facts_in, is_marked, pop_dry_run_result, settle_marked
from arm_passes.lowering.pipeline.observer import Observer, observers
from arm_passes.lowering.pipeline.pass_list import corrected_passes
from arm_passes.lowering.pipeline.runner import PassRunner, name_of, runners
from arm_passes.lowering.provenance import named_nodes
from arm_passes.passes.pipeline import Stage, When
from arm_passes.symbolic.canonical import has_dynamic_shapes
from arm_passes.symbolic.declared import shape_env_of
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream import exir, seams
from arm_passes.upstream.arm import missing
from arm_passes.upstream.dumps import collecting_dumps, write_dumps
from arm_passes.upstream.tracing import retrace
from arm_passes.upstream.tracing.caches import collecting_rarely
from arm_passes.upstream.tracing.fake_results import reusing_fake_results

_stage: ContextVar[Stage | None] = ContextVar("stage", default=None)
_stop_at_tosa: ContextVar[bool] = ContextVar("stop_at_tosa", default=False)
_listings: ContextVar[list[Any]] = ContextVar("listings")


def run_stage(stage: Stage, graph_module: GraphModule, facts: When = When.ALWAYS) -> GraphModule:
    """Runs a stage that has only our passes, within ``correcting``."""
    passes = corrected_passes([], stage, facts)
    for runner in runners(passes, _stage.get(), None, has_dynamic_shapes(graph_module.graph)):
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
                    warn_of_bug(error, name_of(graph_pass))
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
        if (pipeline is None and not observers.get()) or any(isinstance(p, PassRunner) for p in passes):
            return passes
        dynamic = has_dynamic_shapes(graph_module.graph)
        if pipeline is not None:
            passes = corrected_passes(
                passes, pipeline, facts_in(program) | (When.DYNAMIC if dynamic else When.ALWAYS)
            )
            _listings.get().append(pipeline)
        return runners(passes, pipeline, program, dynamic)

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
