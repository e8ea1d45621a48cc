"""Adds a reduced reproducer to the full one."""

import dataclasses
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from arm_passes.lowering.provenance import source_line
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model, Source
from arm_passes.model.shapes import format_shapes
from arm_passes.model.words import count
from arm_passes.verification.checks import round_trip
from arm_passes.verification.options import Options
from arm_passes.verification.reduce.excerpt import Cutter, Excerpt
from arm_passes.verification.reduce.reducer import Deadline, reduce
from arm_passes.verification.report.data import ReportData
from arm_passes.verification.report.reproducer import REDUCED, as_replayed, write_reproducer
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.verify import Pipeline


def _kinds(report: ReportData) -> list[tuple[str, str]]:
    """Each fault's stage, and the pass at fault or else the stage's summary without its numbers."""
    return [
        (x.stage, x.blame.pass_name if x.blame else re.sub(r"\d+|s\b", "", report.stage(x.stage).summary))
        for x in report.faults
    ]


@dataclasses.dataclass
class _Replay:
    """Verifies excerpts as their reproducers would be, and keeps what the last one that failed needs."""

    whole: Pipeline
    options: Options
    deadline: Deadline
    found: tuple[ReportData, Options, bytes] | None = None

    def _progress(self, detail: str) -> Callable[[str], None]:
        def tell(_: str) -> None:
            self.deadline.seconds_left()
            self.whole.log.progress(detail, activity="reducing")

        return tell

    def fails(self, excerpt: Excerpt) -> bool:
        whole, original = self.whole, self.whole.log.report
        report = ReportData(original.model, original.target, original.stock)
        try:
            saved = round_trip.save(excerpt.program)
            program = round_trip.load(saved)
        except Exception:  # It could not be replayed.
            return False
        buckets = [format_shapes(Model(program).space.shapes({}))] if self.options.buckets else []
        options = dataclasses.replace(self.options, buckets=buckets, feedback=())
        source = Source(program, recipe=dataclasses.replace(whole.source.recipe, converted=None))
        log = StageLog(report, self._progress(count(excerpt.operators, "operator")))
        with tempfile.TemporaryDirectory() as folder:
            torch.save([tuple(excerpt.inputs)], inputs := Path(folder, "inputs.pt"))
            timeout = min(options.timeout, self.deadline.seconds_left())
            try:
                Pipeline(source, whole.target, as_replayed(options, inputs, timeout=timeout), log).run()
            except UsageError:  # Such as an input that is NaN.
                return False
        self.deadline.seconds_left()  # A run that was cut short has no verdict.
        if _kinds(original)[0] not in _kinds(report):
            return False
        self.found = report, options, saved
        return True


def add_reduced(
    folder: Path, whole: Pipeline, options: Options, program: bytes, inputs: list[Any]
) -> str | None:
    """Reduces the reproducer in ``folder``, given what it holds. Returns a note for the report."""
    fault = whole.log.report.faults[0]
    if not options.reduce_seconds or options.pte is not None or fault.stage == "export":
        return None
    deadline, line = Deadline(options.reduce_seconds), fault.blame and fault.blame.source
    cutter = Cutter(round_trip.load(program), inputs, is_static=bool(options.buckets))
    replay = _Replay(whole, options, deadline)
    excerpt = reduce(cutter, replay.fails, deadline, lambda node: bool(line) and source_line(node) == line)
    limit = f"--reduce-seconds {options.reduce_seconds:g}"
    if excerpt is None or replay.found is None:
        return f"No smaller program that fails was found within {limit}." if deadline.has_passed else None
    (reduced := folder / REDUCED).mkdir()
    write_reproducer(reduced, *replay.found, [excerpt.inputs], whole.source.passes_from, str(excerpt))
    note = f"{reduced} has the same fault in {excerpt.operators} of the {len(cutter.operators)} operators."
    return f"{note} With more than {limit} it may get smaller." if deadline.has_passed else note
