"""A report as text for a person."""

import os
import shlex
import textwrap
from collections import Counter

from tabulate import tabulate

from arm_passes.buckets.manifest import Manifest, manifest_path
from arm_passes.model.shapes import format_shapes
from arm_passes.model.words import count, format_error
from arm_passes.verification.report.data import POOR, Finding, ReportData, Trial

_LABELS = {"passed": ("ok", 32), "warning": ("warn", 33), "failed": ("FAIL", 31), "skipped": ("-", 2)}
_MOST_ROWS = 16
_COSTS = {f"{name} B": f"{name}_bytes" for name in ("flash", "shared", "scratch", "planned")}
_COSTS |= {"fast B": "fast_scratch_bytes", "cycles": "cycles"}


def describe(finding: Finding) -> list[str]:
    """The lines under a finding's message: pass, node, source line and size, as far as they are known."""
    rows: list[tuple[str, str | None]] = []
    if blame := finding.blame:
        node = blame.node and f"{blame.node} ({blame.operator})"
        rows += [("pass", blame.pass_name), ("node", node), ("source", blame.source)]
    if finding.shapes:
        rows.append(("smallest", format_shapes(finding.shapes)))
    return [f"{label:<9} {text}" for label, text in rows if text]


def _shown_trials(report: ReportData, verbose: bool) -> list[Trial]:
    kept = sorted(report.trials, key=lambda trial: trial.status != "failed")[
        : None if verbose else _MOST_ROWS
    ]
    return [trial for trial in report.trials if any(trial is each for each in kept)]


def _trial_table(trials: list[Trial], unit: str) -> list[str]:
    errors = ["from quantized", "from float"] if unit == "steps" else ["error"]
    rows = [
        [
            format_shapes(each.shapes),
            each.why,
            format_error(each.error, unit),
            format_error(each.float_error, unit),
        ]
        for each in trials
    ]
    cells = [["size", "chosen as", *errors], *(row[: 2 + len(errors)] for row in rows)]
    return tabulate(cells, tablefmt="plain", disable_numparse=True).splitlines()


def _cost_table(manifest: Manifest) -> list[str]:
    columns: dict[str, list] = {"method": [bucket.method for bucket in manifest.buckets]}
    for heading, name in _COSTS.items():
        if any(column := [getattr(bucket.cost, name) or 0 for bucket in manifest.buckets]):
            columns[heading] = column
    return tabulate(columns, "keys", "plain", intfmt=",").splitlines()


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
        where = " at the worst output" if len(figures) > 1 else ""
        parts.append(f"SQNR {min(figures):.1f} dB{where}{', which is poor' if min(figures) < POOR else ''}.")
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
        shown = _shown_trials(report, verbose)
        heading, *rows = _trial_table(shown, report.unit)
        lines += ["", paint(f"        {heading}", 2)]
        lines += [f"  {label(trial.status)}  {row}" for trial, row in zip(shown, rows, strict=True)]
        if hidden := len(report.trials) - len(shown):
            lines.append(f"        and {hidden} more (--verbose)")

    if report.manifest:
        heading, *rows = (f"        {text}" for text in _cost_table(report.manifest))
        lines += ["", paint(heading, 2), *rows]
        lines += [wrap(each, " " * 8, " " * 8) for each in _remarks(report.manifest)]

    if report.metrics:
        lines += ["", *(wrap(f"{each.text}.") for each in report.metrics)]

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
