"""Reconciles the user's own quantizer, compile spec and converted model with the options."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model, Recipe, Source, export_like
from arm_passes.model.quantize import is_quantized, why_not_to_quantize
from arm_passes.model.target import Target
from arm_passes.verification.options import EXAMPLE, Options

_INT8 = "TOSA-1.1+INT+shape"


def target_for(recipe: Recipe, options: Options, is_named: bool) -> Target:
    """``is_named`` if the target among the ``options`` is the user's choice, and not the default."""
    if sum(each is not None for each in (recipe.quantizer, recipe.quantization_config, recipe.converted)) > 1:
        raise UsageError("give one of a quantizer, a quantization config and a converted model, not several")
    if recipe.quantizer is not None and (
        isinstance(recipe.quantizer, type) or not hasattr(recipe.quantizer, "annotate")
    ):
        raise UsageError(f"the quantizer must be a configured instance of one, not {recipe.quantizer!r:.80}")
    if recipe.quantization_config is not None and not hasattr(recipe.quantization_config, "input_activation"):
        raise UsageError(f"{recipe.quantization_config!r:.80} is no quantization config")
    board = {"memory_mode": options.memory_mode, "system_config": options.system_config}
    spec = recipe.compile_spec or (None if is_named else getattr(recipe.quantizer, "compile_spec", None))
    if spec is None:
        name = options.target
        if (recipe.quantizes or options.activations == 16) and not is_named:
            name = f"{_INT8}+int16" if _has_16_bits(recipe) else _INT8
        target = Target.named(name, options.stock, **options.vela_settings)
        lacks_extension = target.family == "TOSA" and target.spec.support_integer() and not target.has_16_bits
        return (
            Target.named(f"{target.name}+int16") if options.activations == 16 and lacks_extension else target
        )
    target = Target.of(spec, options.stock)
    if is_named:
        named = Target.named(options.target)
        if named.family != target.family or (
            named.spec != target.spec if named.family == "TOSA" else named.name != target.name
        ):
            raise UsageError(f"--target is {named.name}, but the model's compile spec is for {target.name}")
    if options.vela_config is not None or options.optimise:
        raise UsageError("the model brings its own compile spec; set config_ini and extra_flags there")
    for kind, chosen in board.items():
        if chosen is not None and chosen.lower() != target.board.get(kind, "").lower():
            raise UsageError(f"the model brings its own compile spec; set {kind} there")
    return target


def _has_16_bits(recipe: Recipe) -> bool:
    activations = getattr(recipe.quantization_config, "input_activation", None)
    nodes = getattr(getattr(recipe.converted, "graph", None), "nodes", ())
    return getattr(activations, "dtype", None) == torch.int16 or any(
        torch.int16 in each.args for each in nodes
    )


def quantizer_for(target: Target, recipe: Recipe, options: Options) -> Any:
    return target.quantizer(recipe.quantizer, recipe.quantization_config, options.activations)


def split_calibration(calibration: Iterable[Any] | str | None) -> tuple[list[str], Iterable[Any] | None]:
    """The ``calibration`` argument of the API, as ``calibration_files`` and as samples in memory."""
    if isinstance(calibration, str) and calibration != EXAMPLE:
        raise UsageError(f'calibration takes samples or "{EXAMPLE}"; name a file with calibration_files')
    return ([EXAMPLE], None) if isinstance(calibration, str) else ([], calibration)


def check_quantizing(source: Source, target: Target, options: Options, needs_data: bool) -> None:
    """Refuses, before any long work, what cannot be quantized as asked.

    ``needs_data`` is for a program that will be deployed, unless samples have come from memory.
    """
    recipe = source.recipe
    if options.activations == 16 and (recipe.quantizes or is_quantized(source.model)):
        own = "brings a recipe of its own" if recipe.quantizes else "is already quantized"
        raise UsageError(f"--activations 16 quantizes a float model with our recipe, but this model {own}")
    if why := why_not_to_quantize(source.model, target.spec, options.quantizes or recipe.quantizes):
        if options.min_sqnr is not None:
            raise UsageError(
                f"--min-sqnr can check nothing ({why}): it compares a float model with its quantized form. "
                "Give the float model with a target that quantizes, or with ModelConverted"
            )
        return
    quantizer_for(target, recipe, options)
    if needs_data and recipe.converted is None and not options.calibration_files:
        raise UsageError(
            "a program that is quantized for deployment needs real calibration data: give samples with "
            "--calibration FILE, or calibration=[...] in Python. To try the flow on the example inputs "
            'alone, give --calibration example, or calibration="example"'
        )


def converted_model(model: Model, converted: torch.nn.Module | ExportedProgram) -> Model:
    """The user's ``converted`` model, with the inputs and ranges of the float ``model``."""
    if not isinstance(converted, (torch.nn.Module, ExportedProgram)):
        raise UsageError(
            f"the converted model must be a module or a program, not a {type(converted).__name__}"
        )
    result = Model(converted if isinstance(converted, ExportedProgram) else export_like(model, converted))
    if not is_quantized(result.program):
        raise UsageError("the converted model holds no quantized tensor; give the result of convert_pt2e")
    sides = [
        [list(map(each.space.describe_dimension, dims)) for dims in each.space.dimensions.values()]
        for each in (result, model)
    ]
    if sides[0] != sides[1]:
        raise UsageError(f"the converted model takes {sides[0]}, but the float one {sides[1]}")
    return result
