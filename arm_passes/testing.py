"""For users' own tests: the differential check of one pass, and buckets on the reference model.

def test_my_pass():
    check_pass(MyPass(), Net(), (torch.randn(2, 9, 8),), dynamic_shapes=({1: Dim("t", min=4, max=24)},))
"""

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, to_edge
from torch.export import ExportedProgram

from arm_passes.buckets.program import BucketedProgram
from arm_passes.buckets.runner import Runner
from arm_passes.model.errors import summarize
from arm_passes.model.exported import Model, Source, evaluating, export_model
from arm_passes.model.graphs import State
from arm_passes.model.quantize import output_steps, quantize, why_not_to_quantize
from arm_passes.model.samples import Sample
from arm_passes.model.target import Target
from arm_passes.running.compare import Tolerance, compare
from arm_passes.running.reference import Executor
from arm_passes.symbolic import find_raw_symints
from arm_passes.symbolic.declared import added_guards, shape_env_of
from arm_passes.upstream import exir
from arm_passes.upstream.arm import TosaLoweringContext
from arm_passes.verification.api import quiet
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.search import wrong_node
from arm_passes.verification.blame.simulate import simulate, trace
from arm_passes.verification.blame.snapshot import Snapshot
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.pass_events import rewritten_node
from arm_passes.verification.inputs.sizes import choose_sizes, counterexample
from arm_passes.verification.inputs.values import make_sample
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import Finding
from arm_passes.verification.report.text import describe

__all__ = ["PassCheckError", "check_pass", "reference_runner"]

Pass = type | Callable[[torch.fx.GraphModule], Any]


class PassCheckError(AssertionError):
    """``findings`` holds one entry for each check that failed; its ``stage`` says which."""

    def __init__(self, findings: list[Finding]) -> None:
        lines = ("\n  ".join([f"{each.stage}: {each.message}", *describe(each)]) for each in findings)
        super().__init__("\n".join(lines))
        self.findings = findings


def _apply(graph_pass: Any, program: ExportedProgram) -> str:
    if isinstance(graph_pass, type):
        wants_program = "exported_program" in inspect.signature(graph_pass).parameters
        graph_pass = graph_pass(exported_program=program) if wants_program else graph_pass()
    if getattr(graph_pass, "exported_program", program) is None:  # As Arm's pass manager does.
        graph_pass.exported_program = program
    result = graph_pass(program.graph_module)
    exir.set_graph_module(program, program.graph_module if result is None else result.graph_module)
    program.graph_module.recompile()
    return getattr(graph_pass, "__name__", type(graph_pass).__name__)


def _to_edge(program: ExportedProgram) -> ExportedProgram:
    # Arm's partitioner keeps linear whole for its own passes.
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=[torch.ops.aten.linear.default])
    return to_edge(program, compile_config=config).exported_program()


def _first_wrong(
    snapshot: Snapshot, samples: Sequence[Sample], model: Model, tolerance: Tolerance
) -> tuple[Sample, str, Callable[[Snapshot], torch.fx.Node | None]] | None:
    """The first sample that ``snapshot`` gets wrong, the problem, and a function to find the wrong node."""
    for sample in samples:
        values: dict[torch.fx.Node, Any] = {}
        try:
            difference = compare(trace(snapshot, sample.inputs, values), model(sample.inputs), tolerance)
            problem, output = difference.problem, difference.output
        except Exception as error:
            problem, output = f"the graph cannot be run: {summarize(error)}", 0
        if problem:
            break
    else:
        return None

    def locate(right: Snapshot) -> torch.fx.Node | None:
        known: dict[torch.fx.Node, Any] = {}
        try:
            trace(right, sample.inputs, known)
        except Exception:
            return None
        return wrong_node(snapshot, values, known, output)

    return sample, problem, locate


def _round_trip(program: ExportedProgram, passes: list[str], sample: Sample) -> str:
    """What goes wrong in saving and loading ``program``; empty if nothing."""
    try:
        round_trip.make_portable(program)
        loaded = round_trip.load(round_trip.save(program))
    except Exception as error:
        return f"torch.export cannot save and load the program: {summarize(error)}"
    # The format has no place for folded quantization parameters.
    metadata = {node.name: node.meta for node in program.graph.nodes}
    for node in loaded.graph.nodes:
        node.meta.update({key: each for key, each in metadata.get(node.name, {}).items() if "qparams" in key})
    try:
        expected = simulate(Snapshot(program.graph_module, program, passes), sample.inputs)
    except Exception:
        return round_trip.changed_ranges(program, loaded)  # The numerics check has reported it.
    try:
        actual = simulate(Snapshot(loaded.graph_module, loaded, passes), sample.inputs)
    except Exception as error:
        return f"the loaded program cannot be run: {summarize(error)}"
    return round_trip.changed_ranges(program, loaded) or compare(actual, expected, Tolerance()).problem


def check_pass(
    graph_pass: Pass,
    model: torch.nn.Module | ExportedProgram,
    args: tuple = (),
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    before: Sequence[Pass] = (),
    after: Sequence[Pass] = (),
    target: str = Options.target,
    trials: int = 8,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    must_change: bool = True,
) -> None:
    """Raise ``PassCheckError`` unless ``graph_pass`` is right on the edge program of ``model``.

    Right means: no raw SymInt, no guard beyond the declared ranges, the model's results at ``trials`` sizes,
    and the same ranges and results after ``torch.export.save`` and ``load``. A pass that leaves the graph as
    it was has not been tested, so that fails too, unless ``must_change`` is false.

    A pass is an instance, a function, or a class, which gets the program if it takes ``exported_program``.
    ``before`` prepares the graph, and ``after`` completes a rewrite that takes several passes.
    An INT ``target`` quantizes the model first.
    """
    __tracebackhide__ = True
    with quiet(), evaluating(model), torch.no_grad():
        parsed = Target.named(target)
        reference = export_model(Source(model, args, kwargs or {}, dynamic_shapes))
        chosen, _ = choose_sizes(
            reference.program, reference.space, max(1, trials), seed, Options.max_elements
        )
        samples = sorted(
            (make_sample(reference, sizes, why, seed) for sizes, why in chosen), key=lambda each: each.volume
        )
        samples = [sample for sample in samples if reference.runs(sample.inputs)]
        samples = samples or [make_sample(reference, reference.space.example, "example", seed)]
        if not why_not_to_quantize(reference.program, parsed.spec, asked=False):
            reference = quantize(reference, parsed.quantizer(), [each.inputs for each in samples])
        tolerance = Tolerance(atol, rtol, output_steps(reference.program))
        program = _to_edge(reference.program)
        shape_env = shape_env_of(program.graph_module)
        with TosaLoweringContext(parsed.spec, shape_env):
            passes = [_apply(each, program) for each in before]
            start = Snapshot(program.graph_module, program, passes)
            listing, since = str(start), len(shape_env.guards) if shape_env else 0
            passes.append(name := _apply(graph_pass, program))
            result = Snapshot(program.graph_module, program, passes)

            findings = []
            if must_change and str(result) == listing:
                findings.append(Finding("lower", f"{name} left the graph as it was, so nothing was tested"))
            if raw := next(iter(find_raw_symints(program.graph_module)), None):
                message = f"the size {raw.value} is stored raw in a node's arguments"
                findings.append(Finding("raw-symints", message, blame_on(name, raw.node)))
            for guard in added_guards(shape_env, since)[:1]:
                sizes = counterexample(reference.space, guard)
                blame = blame_on(name, rewritten_node(start, result, guard.free_symbols))
                shapes = None if sizes is None else reference.space.shapes(sizes)
                findings.append(Finding("guards", f"the graph now holds only where {guard}", blame, shapes))

            passes += [_apply(each, program) for each in after]
            if wrong := _first_wrong(
                Snapshot(program.graph_module, program, passes), samples, reference, tolerance
            ):
                sample, problem, locate = wrong
                findings.append(Finding("numerics", problem, blame_on(name, locate(start)), sample.shapes))
            if problem := _round_trip(program, passes, samples[-1]):
                findings.append(Finding("round-trip", problem))
    if findings:
        raise PassCheckError(findings)


@contextlib.contextmanager
def reference_runner(program: BucketedProgram, timeout: float = 600) -> Iterator[Runner]:
    """A ``Runner`` for the TOSA behind each bucket, on the reference model, with its state."""
    graphs = {key: each.tosa for method in program.methods.values() for key, each in method.delegates.items()}
    is_shared, states = any(each.shared for each in program.manifest.state), defaultdict[str, State](dict)
    with Executor(timeout=timeout, tosa_of=graphs.__getitem__) as executor:

        def execute(name: str, inputs: Sequence[torch.Tensor]) -> list[Any]:
            return executor.run(program.methods[name].lowered, inputs, states["" if is_shared else name])

        yield Runner(program.manifest, execute)
