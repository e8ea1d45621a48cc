"""What an engineer should know about built buckets: whether they fit, their speed, and unmarked state."""

import itertools

from arm_passes.buckets.firmware.feedback import likely_pairs
from arm_passes.buckets.manifest import Bucket, Manifest
from arm_passes.model.exported import Model
from arm_passes.model.target import Target
from arm_passes.verification.report.data import Finding

_STAGE = "to-executorch"


def check_scratch(manifest: Manifest, limit: int | None) -> list[Finding]:
    findings = []
    for each in manifest.buckets:
        if limit and each.cost.scratch_bytes > limit:
            how = " even with vela's --optimise Size" if each.optimise == "Size" else ""
            need = (
                f"it needs {each.cost.scratch_bytes:,} bytes of scratch{how}, and --max-scratch is {limit:,}"
            )
            findings.append(Finding(_STAGE, f"{each.method} does not fit: {need}", shapes=each.inputs))
    return findings


def strategy_notes(manifest: Manifest, target: Target) -> list[str]:
    """Names the buckets that were compiled again for ``--max-scratch``."""
    is_chosen = any(flag.startswith("--optimise") for flag in target.compile_spec.compiler_flags)
    if is_chosen or not (methods := [each.method for each in manifest.buckets if each.optimise]):
        return []
    return [
        f"{', '.join(methods)} needed more scratch than --max-scratch, so vela compiled again with "
        "--optimise Size, which can take more cycles."
    ]


def _holds(larger: Bucket, smaller: Bucket) -> bool:
    pairs = (zip(shape, larger.inputs[name], strict=True) for name, shape in smaller.inputs.items())
    return all(a <= b for each in pairs for a, b in each)


def slower_when_smaller(manifest: Manifest) -> list[Finding]:
    """Vela plans each size on its own, and sometimes finds a worse plan for a smaller one."""
    findings = {}
    by_cycles = sorted(manifest.buckets, key=lambda each: each.cost.cycles or 0)
    for fast, slow in itertools.combinations(by_cycles, 2):
        if fast.cost.cycles != slow.cost.cycles and _holds(fast, slow) and slow.method not in findings:
            message = (
                f"{slow.method} is estimated at {slow.cost.cycles:,} cycles, but the larger {fast.method} at "
                f"only {fast.cost.cycles:,}; consider leaving the smaller bucket out"
            )
            findings[slow.method] = Finding(_STAGE, message, fatal=False)
    return list(findings.values())


def feedback_notes(model: Model, manifest: Manifest) -> list[str]:
    """Points to ``--feedback`` if a quantized model seems to return state that was not declared."""
    if not any(port.quantization for port in manifest.inputs) or not (pairs := likely_pairs(model)):
        return []
    flags = " ".join(f"--feedback {name}={output}" for name, output in pairs.items())
    return [
        f"If you feed outputs back as {' and '.join(pairs)}, add {flags}. Without it, the two sides are "
        "quantized separately, and no call is checked on the state that an earlier call returned."
    ]
