"""The result of verifying one model, as plain data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from typing import Any, Literal

from arm_passes.buckets.manifest import Manifest
from arm_passes.lowering.records import CpuOperator
from arm_passes.model.shapes import Shapes
from arm_passes.version import __version__

STAGES = (
    *("export", "quantize", "lower", "raw-symints", "guards", "round-trip", "to-executorch", "numerics"),
    *("command-stream", "runtime"),
)

POOR = 20
"""An SQNR in dB, at which the noise is a tenth of the signal."""

Status = Literal["passed", "warning", "failed", "skipped"]


def versions() -> dict[str, str]:
    """Our version, and those of the upstream packages that are installed."""
    found = {"arm-passes": __version__}
    upstream = ("executorch", "torch", "torchao", "tosa-tools", "ethos-u-vela", "ai-ml-sdk-model-converter")
    for name in upstream:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


@dataclass(frozen=True)
class Blame:
    """The first pass at fault, and where it went wrong."""

    pass_name: str
    node: str | None = None
    operator: str | None = None
    source: str | None = None
    graph_before: str = field(default="", repr=False, compare=False)
    graph_after: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Finding:
    """A fault, or with ``fatal`` false a warning. ``shapes`` is the smallest failing size found."""

    stage: str
    message: str
    blame: Blame | None = None
    shapes: Shapes | None = None
    fatal: bool = True
    traceback: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Stage:
    name: str
    status: Status = "skipped"
    summary: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Trial:
    """One run at one size. Errors are the largest over all outputs, in ``Report.unit``.

    ``error`` is from the model that was lowered; in int8, ``float_error`` is from the float model.
    """

    shapes: Shapes
    why: str
    status: Status
    error: float | None = None
    float_error: float | None = None
    message: str = ""


@dataclass(frozen=True)
class Layer:
    """A quantized layer's SQNR in dB, and the ``cause`` of a poor quantization range if one was found."""

    node: str
    operator: str
    source: str | None
    sqnr: float
    cause: str | None = None


@dataclass(frozen=True)
class Metric:
    """A measure of the quantized model against the float one. ``value`` is None if it is not finite."""

    name: str
    value: float | None
    text: str


@dataclass(frozen=True)
class Proof:
    """Whether the sizes are proved for the whole range. ``reason`` says what was proved, or why not."""

    proved: bool
    reason: str


@dataclass(frozen=True)
class Outcome:
    """What a stage or a check returns. ``sample`` shows the fault, and ``facts`` are fields of the report."""

    stage: str
    summary: str = ""
    findings: Sequence[Finding] = ()
    sample: Any = None
    facts: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass
class ReportData:
    """What was checked and found. ``error`` is the cause if bad input kept the model from being checked.

    With buckets, ``manifest`` gives their costs, and ``output`` is the program's file if it was written.
    ``run_up_to`` is the largest size that was run, if a dimension has no maximum.
    """

    model: str
    target: str
    stock: bool = False
    unit: Literal["absolute", "steps"] = "absolute"
    stages: list[Stage] = field(default_factory=lambda: [Stage(name) for name in STAGES])
    findings: list[Finding] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    delegates: int = 0
    delegated_operators: int = 0
    cpu_operators: list[CpuOperator] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    manifest: Manifest | None = None
    output: str | None = None
    reproducer: str | None = None
    error: str | None = None
    proof: Proof | None = None
    sqnr: list[float | None] = field(default_factory=list)
    worst_layers: list[Layer] = field(default_factory=list)
    run_up_to: Shapes | None = None
    metrics: list[Metric] = field(default_factory=list)

    @property
    def faults(self) -> list[Finding]:
        """The findings that fail the model."""
        return [finding for finding in self.findings if finding.fatal]

    @property
    def ok(self) -> bool:
        return not self.error and not self.faults and self.stage("numerics").status in ("passed", "warning")

    @property
    def exit_code(self) -> int:
        return 2 if self.error else 0 if self.ok else 1

    @property
    def delegated_share(self) -> float:
        return self.delegated_operators / max(1, self.delegated_operators + len(self.cpu_operators))

    def stage(self, name: str) -> Stage:
        return self.stages[STAGES.index(name)]

    def to_dict(self) -> dict[str, Any]:
        """This model's entry in the JSON report."""
        entry = asdict(
            self, dict_factory=lambda items: {k: v for k, v in items if not k.startswith("graph_")}
        )
        return {"ok": self.ok, "exit_code": self.exit_code, "delegated_share": self.delegated_share, **entry}
