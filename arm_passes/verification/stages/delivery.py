"""The files that a verified program is written to."""

from pathlib import Path

import torch

from arm_passes.buckets.outputs import bucket_path, bundle_path
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import ExecutionError, UsageError
from arm_passes.model.graphs import returned_nodes
from arm_passes.passes.base.nodes import is_tensor
from arm_passes.running.reference import Executor, ReferenceRunner
from arm_passes.upstream.pte import bundled
from arm_passes.verification.checks.shipped.stored_file import check_stored_file
from arm_passes.verification.integers import as_taken
from arm_passes.verification.stages.job import Job

_CASES = 3


def check_request(job: Job) -> None:
    options = job.options
    if options.bundled:
        for index, node in enumerate(returned_nodes(job.model.program)):
            if not is_tensor(node):
                raise UsageError(
                    f"--bundled needs tensors as outputs, since ExecuTorch's check of a bundle compares "
                    f"nothing else; output {index} is not one"
                )
        for name, value in zip(job.model.space.names, job.model.example, strict=True):
            if not isinstance(value, torch.Tensor | int | float):
                raise UsageError(f"--bundled needs tensors or numbers as inputs, and {name} is {value!r}")
    if options.file_per_bucket and options.share_state and len(job.buckets) > 1 and job.model.updates_state:
        raise UsageError(
            "with --file-per-bucket each file has a state of its own; accept that with --no-share-state"
        )


def files_to_write(job: Job, bucketed: BucketedProgram, executor: Executor) -> dict[Path, bytes]:
    """A bundle's expected outputs are the reference model's, for inputs that have just been verified."""
    options, manifest = job.options, bucketed.manifest
    files = {Path(each): bucketed.header(Path(each).stem).encode() for each in options.headers}
    if options.output is None:
        return files
    programs = {(path := Path(str(options.output))): bucketed}
    for name in bucketed.methods if options.file_per_bucket else ():
        programs[bucket_path(path, name)] = one = bucketed.only(name)
        for finding in check_stored_file(one.pte, [one.methods[name]]):
            raise ExecutionError(finding.message)
    runner, cases = ReferenceRunner(executor, [*bucketed.methods.values()], False), {}
    for name, method in bucketed.methods.items() if options.bundled else ():
        own = [as_taken(manifest, each) for each in job.samples if each.shapes == method.shapes]
        # A device runs a method's cases on one instance, so one with state gets a single case.
        results = [(each, runner.run_calls([each])[0]) for each in own[: 1 if manifest.state else _CASES]]
        cases[name] = [
            (each.inputs, [*(result.written or {}).values(), *result.outputs]) for each, result in results
        ]
    for place, program in programs.items():
        files |= program.files(place)
        if options.bundled:
            files[bundle_path(place)] = bundled(program.pte, {name: cases[name] for name in program.methods})
    return files
