"""The dry run: lowers partitions before exir does, so that one that fails can still stay on the CPU.

A partition is not lowered twice: the backend reuses the TOSA of its dry run, and what vela made of it.
"""

from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.lowering.fallback import is_operator
from arm_passes.lowering.faults import is_our_bug, warn_of_bug
from arm_passes.lowering.marks import DryRunResults, fingerprint, origin_of
from arm_passes.lowering.partition.interface import check_inputs_are_read, check_interface
from arm_passes.lowering.pipeline import driver
from arm_passes.lowering.pipeline.driver import observing
from arm_passes.lowering.pipeline.observer import Observer, Step
from arm_passes.lowering.pipeline.runner import is_users_pass
from arm_passes.passes.base.rewrite import Declined
from arm_passes.symbolic.guards import GuardError
from arm_passes.upstream import exir
from arm_passes.upstream.hardware import compiled_ahead
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.upstream.vela_process import VelaRefusal


@dataclass(frozen=True)
class Failure:
    """Why some operators, named by their origins, could not be lowered."""

    origins: list[str]
    reason: str
    pass_name: str | None
    error_type: type

    def is_like(self, other: "Failure") -> bool:
        """Whether the same pass raised the same type of error."""
        return (self.pass_name, self.error_type) == (other.pass_name, other.error_type)


class _FailedStep(Observer):
    step: Step | None = None
    error: Exception | None = None

    def pass_failed(self, step: Step, error: Exception) -> None:
        self.step, self.error = step, error


def failure_of(error: Exception, pass_name: str | None, everything: list[str]) -> Failure:
    """Blames the operator that was being lowered, or ``everything`` if that cannot be told."""
    node = getattr(error, "node", None)  # One that a pass made may have no origin, but its neighbours do.
    origins = map(origin_of, (node, *node.users, *node.all_input_nodes) if isinstance(node, Node) else ())
    culprit = next(
        (origin for origin in origins if origin and (origin in everything or not everything)), None
    )
    message = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
    verb = {GuardError: "would fix a size", Declined: "declined it"}.get(type(error), "failed")
    if isinstance(error, VelaRefusal):
        return Failure(everything, f"vela refused it: {message}", "vela", VelaRefusal)
    reason = f"{pass_name or 'Lowering to TOSA'} {verb}: {message}"
    return Failure(
        [culprit] if culprit else everything, reason, pass_name or "the TOSA serializer", type(error)
    )


def try_partitions(
    program: ExportedProgram, tags: dict[str, Any], delegation: Any, results: DryRunResults
) -> list[Failure]:
    """Lowers each partition into ``results``, and returns the failures. ``program`` is unusable after."""
    failures, earlier = [], dict(results.lowered)
    results.lowered.clear()
    for partition in exir.extract_partitions(program, tags):
        key, failed = fingerprint(partition), _FailedStep()
        try:
            if key not in earlier:
                with observing(failed):
                    earlier[key] = driver.lower_to_tosa(
                        partition, delegation.backend_id, delegation.compile_specs
                    )
                check_interface(partition, earlier[key].tosa)
                if delegation.backend_id == "EthosUBackend":
                    check_inputs_are_read(partition, earlier[key].program)
                    tosa = compiled_ahead(earlier[key].tosa, delegation.compile_specs)
                    earlier[key] = earlier[key]._replace(tosa=tosa)
            lowered = earlier.pop(key)
            results.lowered[key] = (
                lowered._replace(program=None) if delegation.backend_id == "TOSABackend" else lowered
            )
        except (UnsupportedReleaseError, ImportError, MemoryError, OSError):
            raise
        except Exception as error:
            cause = failed.error or error
            if failed.step and is_users_pass(failed.step.graph_pass) and not isinstance(cause, GuardError):
                raise
            if failed.step and is_our_bug(cause, failed.step.graph_pass):
                warn_of_bug(cause, failed.step.name)
            members = [node for node in partition.graph.nodes if node.op == "call_function"]
            everything = [origin_of(node) for node in list(filter(is_operator, members)) or members]
            name = failed.step.name if failed.step else None
            failures.append(failure_of(cause, name, [origin for origin in everything if origin]))
    return failures
