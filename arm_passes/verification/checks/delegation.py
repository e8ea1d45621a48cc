"""Whether enough of the model was delegated."""

from collections.abc import Sequence

from arm_passes.lowering.records import CpuOperator
from arm_passes.model.lower import Method
from arm_passes.model.words import count
from arm_passes.passes.integers.input_bounds import narrowest
from arm_passes.verification.report.data import Finding, Outcome


def needs_buckets(why: str) -> Finding:
    return Finding("lower", f"{why}. To deploy static methods, give each size with --bucket")


def _spellings(operator: str) -> set[str]:
    parts = operator.split(".")
    return {".".join(parts[start:end]) for start in (0, 1) for end in (2, 3)} | {operator}


def not_allowed(operators: Sequence[CpuOperator], allowed: Sequence[str]) -> list[Finding]:
    """``allowed`` has names such as ``sort``, ``aten.sort`` or ``aten.sort.default``."""
    names = {each.removeprefix("torch.").removeprefix("ops.").replace("::", ".") for each in allowed}
    others = dict.fromkeys(each.operator for each in operators if not names & _spellings(each.operator))
    return (
        [Finding("lower", f"--allow-cpu does not name {', '.join(others)}, left on the CPU")]
        if others
        else []
    )


def _bounds_on_inputs(methods: Sequence[Method]) -> list[str]:
    bounds = narrowest([method.input_bounds for method in methods])
    return [
        f"Arithmetic on the input '{name}' runs in int32. It is exact for values from -{bound:,} to "
        f"{bound:,}, and nothing checks that at run time."
        for name, bound in bounds.items()
    ]


def check_delegation(
    methods: Sequence[Method], lacks_shapes: bool, allow_cpu: bool | Sequence[str]
) -> Outcome:
    """``lacks_shapes`` is for a dynamic program on a target without the shape extension."""
    findings, empty = [], [method for method in methods if not method.delegates]
    partly = [method for method in methods if method.cpu_operators and method.shapes]
    left = [each for method in methods for each in method.cpu_operators]
    if lacks_shapes:
        what = "nothing was delegated" if empty else "dynamic operators stay on the CPU"
        findings.append(needs_buckets(f"{what}: dynamic shapes need +shape, as in TOSA-1.1+FP+shape"))
    elif empty:
        message = "nothing was delegated, so nothing can be verified"
        findings.append(Finding("lower", message, shapes=empty[0].shapes or None))
    elif not isinstance(allow_cpu, bool):
        findings += not_allowed(left, allow_cpu)
    elif partly and not allow_cpu:
        message = (
            "a bucket is not fully delegated; --allow-cpu, or allow_cpu=True, accepts operators on the CPU"
        )
        findings.append(Finding("lower", message, shapes=partly[0].shapes))
    delegated, delegates = (
        sum(each.delegated_operators for each in methods),
        sum(len(each.delegates) for each in methods),
    )
    total = delegated + len(left)
    share = f"{delegated} of {count(total, 'operator')} ({delegated / max(total, 1):.0%})"
    summary = f"{count(delegates, 'delegate')} with {share}"
    summary = f"{count(len(methods), 'bucket')}, {summary}" if methods[0].shapes else summary
    facts = {"delegates": delegates, "delegated_operators": delegated, "cpu_operators": left}
    return Outcome("lower", summary, findings, facts=facts, notes=_bounds_on_inputs(methods))
