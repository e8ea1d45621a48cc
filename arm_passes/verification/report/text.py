"""A report as text for a person."""

import os
import shlex
import textwrap
from collections import Counter

from arm_passes.buckets.manifest import Manifest, manifest_path
from arm_passes.model.shapes import format_shapes
from arm_passes.verification.report.data import POOR, Finding, ReportData, Trial

_LABELS = {"passed": ("ok", 32), "warning": ("warn", 33), "failed": ("FAIL", 31), "skipped": ("-", 2)}
_MOST_ROWS = 16


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def format_error(error: float | None, unit: str) -> str:
    if error is None:
        return "-"
    return count(round(error), "step") if unit == "steps" else f"{error:.1e}"


def describe(finding: Finding) -> list[str]:
    """The lines under a finding's message: pass, node, source line and size, as far as they are known."""
    rows: list[tuple[str, str | None]] = []
    if blame := finding.blame:
        node = blame.node and f"{blame.node} ({blame.operator})"
        rows += [("pass", blame.pass_name), ("node", node), ("source", blame.source)]
    if finding.shapes:
        rows.append(("smallest", format_shapes(finding.shapes)))
    return [f"{label:<9} {text}" for label, text in rows if text]


def _trial_rows(report: ReportData, verbose: bool) -> list[tuple[Trial | None, list[str]]]:
    shown = report.trials
    if not verbose and len(shown) > _MOST_ROWS:
        kept = sorted(shown, key=lambda trial: trial.status != "failed")[:_MOST_ROWS]
        shown = [trial for trial in shown if any(trial is each for each in kept)]
    errors = ["from quantized", "from float"] if report.unit == "steps" else ["error"]
    rows: list[tuple[Trial | None, list[str]]] = [(None, ["size", "chosen as", *errors])]
    for trial in shown:
        values = [format_error(each, report.unit) for each in (trial.error, trial.float_error)]
        rows.append((trial, [format_shapes(trial.shapes), trial.why, *values[: len(errors)]]))
    return rows


def _aligned(rows: list[list[str]], numbers: bool = False) -> list[str]:
    """With ``numbers``, all columns but the first are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justify = str.rjust if numbers else str.ljust
    return ["  ".join([row[0].ljust(widths[0]), *map(justify, row[1:], widths[1:])]).rstrip() for row in rows]


def _cost_rows(manifest: Manifest) -> list[list[str]]:
    costs = [bucket.cost for bucket in manifest.buckets]
    columns: dict[str, list[int | None]] = {
        "flash B": [cost.flash_bytes for cost in costs],
        "shared B": [cost.shared_bytes for cost in costs],
        "scratch B": [cost.scratch_bytes for cost in costs],
        "fast B": [cost.fast_scratch_bytes for cost in costs],
        "planned B": [cost.planned_bytes for cost in costs],
        "cycles": [cost.cycles for cost in costs],
    }
    cells = [
        [name, *(f"{each or 0:,}" for each in column)] for name, column in columns.items() if any(column)
    ]
    methods = ["method", *(bucket.method for bucket in manifest.buckets)]
    return [list(row) for row in zip(methods, *cells, strict=True)]


def _remarks(manifest: Manifest) -> list[str]:
    remarks = [f"The runtime needs {each}." for each in manifest.requires]
    if manifest.memory_mode:
        remarks.insert(
            0, f"For memory mode {manifest.memory_mode} and system config {manifest.system_config}."
        )
    if padding := manifest.padding:
        remarks.append(
            "Inputs can be padded up to a bucket."
            if padding.unchanged
            else f"Exact sizes only: {padding.reason}."
        )
    return remarks


def _verdict(report: ReportData) -> str:
    if not report.ok:
        parts = [f"Not verified: {count(len(report.faults), 'fault')}."]
    elif report.manifest:
        parts = [f"Verified {count(len(report.manifest.buckets), 'bucket')}."]
    else:
        parts = [f"Verified at {count(sum(trial.status == 'passed' for trial in report.trials), 'size')}."]
    if report.ok and (proof := report.proof):
        parts.append(
            "Sizes proved for the whole range."
            if proof.proved
            else f"Sizes sampled, not proved: {proof.reason}."
        )
    if report.run_up_to:
        parts.append(f"Values were run up to {format_shapes(report.run_up_to)} only.")
    if figures := [each for each in report.sqnr if each is not None]:
        where, remark = " at the worst output" * (len(figures) > 1), ", which is poor" * (min(figures) < POOR)
        parts.append(f"SQNR {min(figures):.1f} dB{where}{remark}.")
    elif report.sqnr:
        parts.append("No float output has an SQNR.")
    if report.manifest and report.manifest.calibration == "example":
        parts.append("Calibrated on the example only, so its scales may fit no real input.")
    return " ".join(parts)


def render(
    report: ReportData,
    *,
    color: bool = False,
    verbose: bool = False,
    command: str = "verify-arm",
    width: int = 100,
) -> str:
    """``command`` is how the user starts the tool, for the line that replays the reproducer."""

    def paint(text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if color else text

    def label(status: str) -> str:
        return paint(_LABELS[status][0].ljust(4), _LABELS[status][1])

    def wrap(text: str, first: str = "", rest: str = "  ") -> str:
        return textwrap.fill(
            text,
            width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    if report.error:
        return f"error: {report.error}"
    pipeline = "stock ExecuTorch" if report.stock else "arm_passes"
    lines = [f"{paint(report.model, 1)} on {report.target}, with {pipeline}", ""]
    lines += [f"  {label(each.status)}  {each.name:<14} {each.summary}".rstrip() for each in report.stages]

    if report.trials:
        rows = _trial_rows(report, verbose)
        lines.append("")
        for (trial, _), text in zip(rows, _aligned([cells for _, cells in rows]), strict=True):
            lines.append(f"  {label(trial.status)}  {text}" if trial else paint(f"        {text}", 2))
        if hidden := len(report.trials) + 1 - len(rows):
            lines.append(f"        and {hidden} more (--verbose)")

    if report.manifest:
        heading, *costs = (f"        {text}" for text in _aligned(_cost_rows(report.manifest), numbers=True))
        lines += [
            "",
            paint(heading, 2),
            *costs,
            *(wrap(each, " " * 8, " " * 8) for each in _remarks(report.manifest)),
        ]

    if report.worst_layers:
        lines += ["", "Layers that lose the most signal:"]
        for layer in report.worst_layers:
            lines.append(f"  {layer.sqnr:5.1f} dB  {layer.node} ({layer.operator})")
            lines += [f"            {text}" for text in (layer.source, layer.cause) if text]

    if report.cpu_operators:
        lines += ["", "On the CPU:"]
        groups = Counter((each.operator, each.reason) for each in report.cpu_operators)
        sources = {(each.operator, each.reason): each.source for each in reversed(report.cpu_operators)}
        for (operator, reason), number in groups.items():
            lines.append(wrap(f"{operator}{f' x{number}' if number > 1 else ''}: {reason}", "  ", "    "))
            lines += [f"    {source}"] if (source := sources[operator, reason]) else []

    for finding in report.findings:
        heading = f"{'Fault' if finding.fatal else 'Warning'} in {finding.stage}:"
        first, *rest = finding.message.splitlines() or [""]
        text = "\n".join([wrap(f"{heading} {first}"), *(f"  {each}".rstrip() for each in rest)])
        lines += ["", text.replace(heading, paint(heading, 31 if finding.fatal else 33), 1)]
        lines += [f"  {line}" for line in describe(finding)]
        if verbose and finding.traceback:
            lines.append(textwrap.indent(finding.traceback.rstrip(), "  "))

    if report.notes:
        lines += ["", *(wrap(note, "Note: ") for note in report.notes)]
    lines.append("")
    if report.reproducer:
        folder = (
            os.path.join(".", report.reproducer) if report.reproducer.startswith("-") else report.reproducer
        )
        lines.append(f"Replay: {command} {shlex.quote(folder)}")
    if report.output:
        lines.append(f"Wrote {report.output} and {manifest_path(report.output)}")
    lines.append(paint(_verdict(report), 32 if report.ok else 31))
    return "\n".join(lines)
