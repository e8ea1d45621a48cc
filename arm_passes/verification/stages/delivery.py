"""The files that a verified program is written to."""

from collections.abc import Sequence
from pathlib import Path

from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import ExecutionError
from arm_passes.model.samples import Sample
from arm_passes.upstream.pte import bundled
from arm_passes.verification.checks.stored_file import check_stored_file
from arm_passes.verification.options import Options
from arm_passes.verification.runners.integers import as_taken
from arm_passes.verification.runners.reference import Executor, ReferenceRunner

_CASES = 3


def files_to_write(
    bucketed: BucketedProgram, options: Options, samples: Sequence[Sample], executor: Executor
) -> dict[Path, bytes]:
    """A bundle's expected outputs are the reference model's, for inputs that have just been verified."""
    path, manifest = Path(str(options.output)), bucketed.manifest
    programs, stem = {path: bucketed}, path.name.removesuffix(".pte")
    for name in bucketed.methods if options.file_per_bucket else ():
        programs[path.with_name(f"{stem}.{name}.pte")] = one = bucketed.only(name)
        for finding in check_stored_file(one.pte, [one.methods[name]]):
            raise ExecutionError(finding.message)
    runner, cases = ReferenceRunner(executor, [*bucketed.methods.values()], False), {}
    for name, method in bucketed.methods.items() if options.bundled else ():
        own = [as_taken(manifest, each) for each in samples if each.shapes == method.shapes]
        # A device runs a method's cases on one instance, so one with state gets a single case.
        results = [(each, runner.run_calls([each])[0]) for each in own[: 1 if manifest.state else _CASES]]
        cases[name] = [
            (each.inputs, [*(result.written or {}).values(), *result.outputs]) for each, result in results
        ]
    files: dict[Path, bytes] = {}
    for place, program in programs.items():
        files |= program.files(place)
        if options.bundled:
            bundle = place.with_name(f"{place.name.removesuffix('.pte')}.bpte")
            files[bundle] = bundled(program.pte, {name: cases[name] for name in program.methods})
    return files
