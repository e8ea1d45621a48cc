"""The samples to run, and those to calibrate on."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from arm_passes.buckets.choice import covering
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.model.sizes import Sizes
from arm_passes.verification.inputs.sizes import choose_sizes
from arm_passes.verification.inputs.values import check_limit, make_sample
from arm_passes.verification.inputs.variants import branches_of, calls_of, variants_of
from arm_passes.verification.options import Options

_MORE_TRIALS = 24


def _example(model: Model) -> Sample:
    return Sample(
        model.example, model.space.example, model.space.shapes(model.space.example), "example", True
    )


def samples_to_run(
    model: Model, options: Options, inputs: Sequence[Sample], buckets: Collection[Shapes]
) -> tuple[list[Sample], list[str]]:
    """What the user asked for, then the chosen sizes or the ``buckets``; and notes on what is left out."""
    space, given = model.space, list(inputs)
    asked = [*map(space.parse, options.shapes), *map(space.solve, buckets)]
    for sizes in (space.example, *asked, *(sample.sizes for sample in given)):
        check_limit(model, sizes, options.max_elements)
    for sample in given:
        if buckets and sample.shapes not in buckets:
            raise UsageError(f"{sample.why}: no bucket takes {format_shapes(sample.shapes)}")
    for shapes in map(space.shapes, asked) if buckets else ():
        if shapes not in buckets:
            raise UsageError(f"--shape: no bucket takes {format_shapes(shapes)}")
    given += [each for each in [_example(model)] if each.shapes in buckets]
    given += [
        make_sample(model, sizes, "--bucket" if buckets else "--shape", options.seed, given=True)
        for sizes in asked
    ]
    if buckets:
        return given, []
    chosen, notes = choose_sizes(model.program, space, options.trials, options.seed, options.max_elements)
    notes += [] if space.ranges else ["The model declares no dynamic shapes, so it has one size only."]
    return given + [
        make_sample(model, sizes, why, options.seed) for sizes, why in chosen if sizes not in asked
    ], notes


def with_sizes(
    model: Model, samples: list[Sample], wanted: Iterable[Shapes], why: str, options: Options
) -> list[Sample]:
    """``samples``, and one for each further size that is small enough to run."""
    samples = list(samples)
    for sizes in map(model.space.solve, wanted):
        if model.space.elements(sizes) <= options.max_elements and all(
            each.sizes != sizes for each in samples
        ):
            samples.append(make_sample(model, sizes, why, options.seed))
    return samples


def with_boundaries(
    model: Model, samples: list[Sample], wanted: Sequence[Sizes], options: Options
) -> list[Sample]:
    """Replaces random samples by the ``wanted`` sizes, at which a remainder or a limit in the graph changes.

    Unless the user has set ``--trials``, up to ``_MORE_TRIALS`` samples may be added.
    """
    spare = [each for each in samples if each.why == "random"]
    wanted = wanted[: len(spare) + (_MORE_TRIALS if options.trials == Options.trials else 0)]
    wanted = [each for each in wanted if model.space.elements(each) <= options.max_elements]
    dropped = [each for each in spare if each.sizes not in wanted][
        : sum(all(s.sizes != each for s in spare) for each in wanted)
    ]
    kept = [each for each in samples if not any(each is other for other in dropped)]
    return with_sizes(model, kept, map(model.space.shapes, wanted), "boundary", options)


def with_variants(
    model: Model, samples: Sequence[Sample], depth: int, options: Options
) -> list[list[Sample]]:
    """Each sample with its variants. Faults in values seldom depend on the size, so two sizes get them.

    ``depth`` is that of the ``cond``s whose branches can be forced.
    """
    example = _example(model).volume
    made = sorted((each for each in samples if options.trials), key=lambda each: each.volume)
    varied = [*made[:1], *sorted(made, key=lambda each: abs(each.volume - example))[:1]]
    groups = [[each] for each in samples]
    for group in groups:
        group += (
            variants_of(model, group[0], options.seed) if any(group[0] is each for each in varied) else []
        )
        if (
            not options.trials and model.updates_state
        ):  # A reproducer holds only the first call of a long run.
            group += [each for each in variants_of(model, group[0], options.seed) if each.then]
        group += branches_of(group[0], depth)
    return groups


def across_buckets(samples: Sequence[Sample], buckets: Collection[Shapes]) -> Sample:
    """One call of each bucket in turn, from the smallest to the largest, and then the first again."""
    calls = [next(each for each in samples if each.shapes == shapes) for shapes in buckets]
    first, *rest = sorted(calls, key=lambda each: each.volume)
    return dataclasses.replace(first, why="calls across buckets", then=(*rest, first))


def calibration_inputs(
    model: Model, given: Sequence[Sample], samples: Sequence[Sample], buckets: Collection[Shapes]
) -> list[list[Any]]:
    """The ``given`` data, or else the ``samples`` that are run; at the size of each bucket."""
    made = [_example(model), *samples] if buckets else samples
    chosen = given or [call for each in made for call in calls_of(model, each, model.updates_state)]
    checked = [(each, _is_valid(model, each)) for each in covering(model, chosen, buckets)]
    inputs = [each for each, is_valid in checked if is_valid]
    if not inputs or not all(is_valid for _, is_valid in checked[: len(given)]):
        raise UsageError(
            "the model does not run on its calibration inputs, or gives NaN; "
            "give valid ones with --calibration"
        )
    return inputs


def _is_valid(model: Model, inputs: Sequence[Any]) -> bool:
    """No range can be found for a tensor that holds NaN."""
    try:
        return not any(each.isnan().any() for each in model(inputs) if torch.is_tensor(each))
    except Exception:
        return False
