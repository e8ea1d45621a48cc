"""Every pass of ours in the order in which it runs, with the reason for its place; and Arm's that we drop."""

import enum
from typing import Final, NamedTuple

from arm_passes.passes.accuracy import activations, embeddings, linears, norms, residuals
from arm_passes.passes.constants import divisors, resize_weights, tables
from arm_passes.passes.corrected import (
    conv,
    dynamic_padding,
    full_like,
    linear,
    match_dtypes,
    select,
    size_adjust,
)
from arm_passes.passes.cpu import integer_kernels, size_powers
from arm_passes.passes.cpu import pad as cpu_pad
from arm_passes.passes.ethos_u import (
    cached_biases,
    channel_groups,
    cropped_transposed_convs,
    gapped_transposed_convs,
    kept_sums,
    large_average_pools,
    leading_scalars,
    refusals,
    transposed_constants,
    unread_inputs,
    wide_padding,
)
from arm_passes.passes.ethos_u.copies import (
    dilated_rows,
    fused_activations,
    fused_concats,
    fused_slices,
    lost_outputs,
    misplaced_tables,
    reshaped_operands,
    returned_inputs,
    shared_rescales,
    short_buffers,
    transposed_weights,
    u55_rescales,
    widened_results,
)
from arm_passes.passes.ethos_u.long_axes import (
    long_dilations,
    long_gathers,
    long_sums,
    long_tiles,
    wide_copies,
)
from arm_passes.passes.integers import (
    arithmetic,
    in_float,
    int64,
    match_ranks,
    narrow_inputs,
    positions,
    promotion,
    wrapped_numbers,
)
from arm_passes.passes.layout import channels_last, inferred_sizes, optimize, propagation
from arm_passes.passes.masks import attention, mask_fills
from arm_passes.passes.numerics import (
    accumulators,
    addmm,
    batch_norm,
    duplicates,
    elementary,
    exact_tables,
    float_sums,
    half_precision,
    infinite_values,
    large_scales,
    moved_scales,
    own_weights,
    quantized_activation,
    rounding,
)
from arm_passes.passes.operators import (
    arange,
    cumsum,
    gather,
    long_index,
    mean,
    pad,
    resize,
    roll,
    slice,
    slice_bounds,
    slice_scatter,
    split,
    stock_limits,
    transposed_conv,
    variance,
)
from arm_passes.passes.pools import avg_pool, ceil_pool, max_pool, single_window, window_pools
from arm_passes.passes.prepare import (
    aliases,
    arguments,
    branch_constants,
    composites,
    constant_folding,
    fold_into_layers,
    keep_for_quantization,
    no_grad,
    rank_zero,
    unknown,
    unquantizable,
    writes,
)
from arm_passes.passes.respelling import exact_slice, in_place_views, instance_norm, linear_resize, strided
from arm_passes.passes.sizes import (
    fixed_sizes,
    long_pads,
    quantized_scaling,
    shape_operators,
    size_values,
    volume_dilations,
)
from arm_passes.passes.training import batch_norms, computed, extras
from arm_passes.upstream.older_releases import FIRST_VIEW_OR_PAD_PASS


class Stage(enum.Enum):
    """In order. Three are pipelines of Arm's, which we edit; the others have only our passes."""

    FUNCTIONAL = "functional"  # The quantizer, before it applies the user's exclusions.
    PREPARATION = "preparation"  # The quantizer, before Arm's code sees the model.
    ANNOTATION = "annotation"  # Arm's passes before quantization.
    BEFORE_EXIR = "before exir"  # The partitioner, before exir decomposes the program.
    RESPELLING = "respelling"  # The same, in place: executorch 1.4 has no hook for another graph.
    PRE_DECOMPOSITION = "pre-decomposition"  # Arm's passes at that point.
    PARTITION = "partition"  # The whole edge program, once it is tagged.
    LEFTOVERS = "leftovers"  # The same, once it is tagged again.
    BACKEND = "backend"  # Arm's passes that lower one delegate.
    CPU = "cpu"  # The whole edge program, once it is known what stays on the CPU.


class When(enum.Flag):
    """Facts about a lowering. A row of the table applies if all of its facts hold."""

    ALWAYS = 0
    DYNAMIC = enum.auto()  # The graph has a size that varies.
    INFERENCE = enum.auto()  # ``prepare_pt2e`` was called, not ``prepare_qat_pt2e``.
    SIXTEEN_BITS = enum.auto()  # The model is quantized with ``activations=16``.
    TRAINING = enum.auto()  # ``prepare_qat_pt2e`` was called.
    UNGUARDED = enum.auto()  # No step since the export has added a guard.
    INT64_ON_CPU = enum.auto()  # An operator is on the CPU that int32 could bring into a delegate.
    DELEGABLE = enum.auto()  # The target takes the program's sizes: they are fixed, or it has dynamic shapes.
    COMPILED = enum.auto()  # The TOSA goes on to vela or to the VGF converter.
    ETHOS_U = enum.auto()
    SMALL_U55 = enum.auto()  # The U55-32 or U55-64.
    BUFFERED_WEIGHTS = enum.auto()  # The memory mode lets vela copy weights into SRAM before it uses them.
    SHARED_WEIGHTS = enum.auto()  # Buckets are to share their weights, in groups of 16 channels.
    WIDE_GROUPS = enum.auto()  # The same in groups of 128.


class Row(NamedTuple):
    """``ours`` runs before the first stock pass that is named ``stock``, or last if no name is given.

    With ``INSTEAD``, it replaces the stock pass of its own name. With ``DROP``, ``stock`` is removed.
    """

    ours: type | None
    stock: str = ""
    when: When = When.ALWAYS


DROP: Final = None
DYNAMIC, INSTEAD = When.DYNAMIC, "instead"
_FIRST = "FuseQuantizedActivationPass"  # No stock pass before this one changes an operator.

TABLE: dict[Stage, list[Row]] = {
    Stage.FUNCTIONAL: [
        # Before a norm's counter is taken for the model's state.
        Row(extras.RemoveTrainingExtrasPass, when=When.TRAINING),
        Row(no_grad.InlineNoGradPass, when=When.INFERENCE),  # So that exclusions reach into such a block.
        Row(in_place_views.ViewInsteadOfWritePass),  # The next pass would take such a view for a write.
        # Every later pass assumes that no tensor is changed in place.
        Row(writes.RemoveWritesPass),
    ],
    Stage.PREPARATION: [
        Row(instance_norm.RespellInstanceNormPass),  # It may leave a batch norm to fold.
        # In place of torchao's fold, and so before any layer is respelled.
        Row(fold_into_layers.FoldIntoLayersPass, when=When.INFERENCE),
        Row(batch_norms.FoldNormsForTrainingPass, when=When.TRAINING),
        Row(strided.StrideOverStoragePass),  # While each view still has its traced strides.
        # The passes below need to know one spelling only.
        Row(aliases.RespellAliasesPass),
        # After ``narrow`` has become a slice, and before any pass trusts a slice's length.
        Row(exact_slice.ClampSliceBoundsPass),
        # Before formulas are spelled out, so that their parts are in float32.
        Row(half_precision.ComputeInFloat32Pass),
        Row(arguments.SpellOutArgumentsPass),  # The masks' pass knows ``amax``, which this one adds.
        # Arm's quantizer does not know the operators that these replace, or gets them wrong.
        Row(composites.RespellCompositesPass),
        Row(ceil_pool.PadCeilModePoolPass),  # After 1-D pools have become 2-D.
        Row(linear_resize.LinearResizeAsBilinearPass),
        Row(slice_scatter.DecomposeDynamicSliceScatterPass),
        Row(resize_weights.ResizeAsProductsPass),
        Row(transposed_conv.UndilateTransposedConvPass),
        Row(transposed_conv.SplitTransposedConvPass),
        # After the respellings, which may mix dtypes. Comparisons come first, so that they stay in integers.
        Row(promotion.CompareIntegersPass),
        Row(wrapped_numbers.WrapNumbersPass),
        Row(promotion.PromoteOperandsPass),
        Row(promotion.CastBeforeSumPass),
        Row(narrow_inputs.ConvertInputsFirstPass),  # Once each conversion is a cast of its own.
        # It follows a mask only through the operators that are left by now.
        Row(mask_fills.SeparateMaskFillsPass),
        # For what no pass above knows. Its parts need the same respellings.
        Row(unknown.DecomposeUnknownPass),
        Row(aliases.RespellAliasesPass),
        Row(composites.RespellCompositesPass),
        Row(promotion.PromoteOperandsPass),
        # After the masks have given up their huge values, which no table may hold.
        Row(divisors.DivideByConstantsPass),
        Row(tables.StoreBeforeQuantizingPass),
        # These spell out operators that the masks' pass knows, so they come after it.
        Row(activations.FuseActivationsPass, when=When.SIXTEEN_BITS),
        Row(embeddings.ScaleEmbeddingRowsPass, when=When.SIXTEEN_BITS),
        Row(linears.ProductsAsLinearsPass, when=When.SIXTEEN_BITS),
        Row(linears.AddBiasesPass, when=When.SIXTEEN_BITS),
        # It folds its scales into the linears, and the norms then read what it has stored.
        Row(residuals.ScaleResidualChannelsPass, when=When.SIXTEEN_BITS),
        Row(norms.DivideNormsByPeakPass, when=When.SIXTEEN_BITS),
        Row(addmm.SplitAddmmPass),  # Those that have not become linears.
        Row(branch_constants.LiftBranchConstantsPass),  # After each pass of ours that stores a tensor.
        # It adds no operator, and must come after each pass that computes something from a parameter.
        Row(computed.HideComputedParametersPass, when=When.TRAINING),
    ],
    Stage.ANNOTATION: [
        # Before Arm's first pass, since it marks the operators that Arm's passes must skip.
        Row(unquantizable.KeepUnquantizablePass, "RemoveGraphAssertsPass"),
        Row(constant_folding.ConstantFoldingPass, INSTEAD),
        # An embedding's indices must be int32 by then. Arm's three passes narrow values that do not fit.
        Row(int64.NarrowInt64Pass, "DecomposeEmbeddingPass"),
        Row(DROP, "ConvertInt64ConstOpsToInt32Pass"),
        Row(DROP, "ConvertInt64OutputOpsToInt32Pass"),
        Row(DROP, "InsertInt32CastsAfterInt64PlaceholdersPass"),
        Row(DROP, "FoldScalarMulIntoConvPass"),  # It overwrites weights that have other readers.
        Row(DROP, "ReplaceInfAndLimitValuesPass"),  # No finite value can stand in for an infinity.
        # Each of these four takes its operators away from the stock pass, which would get them wrong.
        Row(attention.DecomposeMaskedAttentionPass, "DecomposeScaledDotProductAttentionPass"),
        Row(variance.DecomposeDynamicVariancePass, "DecomposeVarPass", DYNAMIC),
        Row(keep_for_quantization.KeepSizeDependentOpsPass, "DecomposeMeanDimPass", DYNAMIC),
        Row(rank_zero.KeepRankZeroPass, "ReplaceScalarWithTensorByProfilePass"),
        # That stock pass crashes on a size in a Tensor overload.
        Row(keep_for_quantization.UseScalarOverloadsPass, "ScalarsToAttributePass", DYNAMIC),
        # It leaves an edge operator, which cannot be quantized. The backend runs it again.
        Row(DROP, "DecomposeDynamicFullPass", DYNAMIC),
    ],
    # exir's decompositions would build on a wrong length.
    Stage.BEFORE_EXIR: [
        Row(exact_slice.ClampSliceBoundsPass),
    ],
    # exir would crash, change an attention's strides, misplace rows, or make operators that TOSA lacks.
    Stage.RESPELLING: [
        Row(in_place_views.ViewInsteadOfWritePass),
        Row(attention.KeepAttentionLayoutPass),
        Row(strided.StrideOverStoragePass),
        Row(linear_resize.LinearResizeAsBilinearPass),
        Row(resize_weights.ResizeAsProductsPass),
        Row(instance_norm.RespellInstanceNormPass),
        Row(transposed_conv.UndilateTransposedConvPass),
        Row(wrapped_numbers.WrapNumbersPass),  # For the operators that stay on the CPU too.
    ],
    Stage.PRE_DECOMPOSITION: [],
    # These change what crosses a delegate's edge, so the program is tagged again after them.
    Stage.PARTITION: [
        Row(fixed_sizes.SettleFixedSizesPass, when=When.UNGUARDED),  # First: the others read sizes.
        Row(half_precision.KeepScalarsInFloat32Pass),
        Row(unread_inputs.DetachFillsPass, when=When.COMPILED),
        Row(slice_bounds.SpellOutSliceBoundsPass),
        Row(tables.StoreExactlyPass, when=When.DELEGABLE),  # Narrowing needs the range of each constant.
        Row(narrow_inputs.RescaleInputsPass, when=When.COMPILED),
        Row(single_window.DropUnusedStridesPass, when=When.ETHOS_U),
        Row(int64.NarrowInt64Pass, when=When.INT64_ON_CPU),
    ],
    # A table can be large, so it is the last resort for a result whose size varies.
    Stage.LEFTOVERS: [Row(tables.StoreLeftoversPass, when=When.DELEGABLE)],
    Stage.BACKEND: [
        # Each of these subclasses a stock pass, and runs wherever that does.
        Row(full_like.ConvertFullLikeToFullPass, INSTEAD),
        Row(linear.DecomposeLinearPass, INSTEAD),
        Row(select.DecomposeSelectPass, INSTEAD),
        Row(dynamic_padding.InsertDynamicPaddingPass, INSTEAD),
        Row(conv.RewriteConvPass, INSTEAD),
        Row(match_dtypes.MatchArgDtypePass, INSTEAD),
        Row(match_ranks.MatchArgRanksPass, INSTEAD),
        Row(size_adjust.SizeAdjustInputPass, INSTEAD),
        Row(quantized_activation.FuseQuantizedActivationPass, INSTEAD),
        Row(duplicates.FuseDuplicateUsersPass, INSTEAD),
        Row(infinite_values.FoldScalarMulIntoConvPass, INSTEAD),
        Row(propagation.PropagateViewCopyPermuteUpPass, INSTEAD),
        Row(propagation.PropagateViewCopyPermuteDownPass, INSTEAD),
        Row(in_float.InsertDataLayoutCastsPass, INSTEAD),
        Row(avg_pool.RewriteAvgPool2dPass, INSTEAD),
        Row(channels_last.NormalizeDelegateIOLayoutPass, INSTEAD),
        # The rows at _FIRST see each operator as the partitioner did, with its q and dq not yet folded.
        Row(stock_limits.DeclineForStockPass, _FIRST),
        # Dtypes come first, since the formulas below are written for float32.
        Row(promotion.CastBeforeSumPass, _FIRST),
        Row(half_precision.AccumulateInFloat32Pass, _FIRST),
        Row(promotion.CompareIntegersPass, _FIRST),
        # Before the rows for floats, and for int32 in the float profile.
        Row(arithmetic.DecomposeIntegerArithmeticPass, _FIRST),
        Row(arithmetic.ShiftByDividingPass, _FIRST),
        Row(arithmetic.TruncateByTablePass, _FIRST),
        Row(positions.DecomposePositionsPass, _FIRST),
        # Elementwise functions: a table if quantized, and a formula in float.
        Row(exact_tables.ExactTablesPass, _FIRST),
        Row(infinite_values.AllowInfinitiesPass, _FIRST),
        Row(elementary.DecomposeElementaryPass, _FIRST),
        Row(rounding.RoundLikeTorchPass, _FIRST),
        Row(accumulators.SumInTwoDigitsPass, _FIRST),
        # These four reshape a static operator into one that stock lowers rightly.
        Row(strided.StridedAsViewPass, _FIRST),
        Row(transposed_conv.TransposedConvAsTwoDimensionalPass, _FIRST),
        Row(ceil_pool.PadCeilModePoolPass, _FIRST),
        Row(slice.ClampStridedSlicePass, _FIRST),
        # These five compute in int32 between a dq and a q, from slices, sums and gathers.
        Row(window_pools.DecomposeAdaptivePoolPass, _FIRST),
        Row(window_pools.DecomposeDilatedMaxPoolPass, _FIRST),
        Row(cumsum.DecomposeDynamicCumsumPass, _FIRST),
        Row(resize.DecomposeDynamicResizePass, _FIRST),
        Row(roll.DecomposeDynamicRollPass, _FIRST),
        # Indices are counted from the front before several of them are combined into one.
        Row(gather.WrapNegativeIndicesPass, _FIRST),
        Row(gather.FlattenPutIndicesPass, _FIRST),
        Row(gather.DecomposeDynamicIndexPass, _FIRST),
        Row(gather.DecomposeGatherPass, _FIRST),
        # These two also take the int32 operators and the moves that the rows above have made.
        Row(in_float.IntegersInFloatPass, _FIRST),
        Row(moved_scales.RescaleAfterMovesPass, _FIRST),
        Row(inferred_sizes.SpellOutViewsPass, _FIRST),  # Before stock first moves a view.
        # A variance becomes means, and a mean a division by a size, which then becomes a tensor.
        Row(variance.DecomposeDynamicVariancePass, "DecomposeVarPass", DYNAMIC),
        Row(quantized_scaling.LowerQuantizedScalingPass, "DecomposeMeanDimPass"),
        Row(mean.DecomposeDynamicMeanPass, "DecomposeMeanDimPass", DYNAMIC),
        Row(size_values.LowerSizeValuesPass, "DecomposeMeanDimPass", DYNAMIC),
        # Each of these takes away what the stock pass would get wrong, or prepares the graph for it.
        Row(batch_norm.DecomposeBatchNormPass, "FuseBatchNorm2dPass"),
        Row(own_weights.OwnWeightsPass, "FoldScalarMulIntoConvPass"),
        Row(split.DecomposeDynamicSplitPass, "ConvertSplitToSlicePass", DYNAMIC),
        Row(slice_scatter.DecomposeDynamicSliceScatterPass, "ConvertSplitToSlicePass", DYNAMIC),
        Row(cumsum.KeepCumsumNarrowPass, "DecomposeUnfoldToGatherPass"),
        Row(long_index.GatherLongIndicesPass, "DecomposeIndexSelectToGatherPass"),
        Row(elementary.GuardSquareRootsPass, "DecomposeSqrtPass"),  # Stock's formulas have added theirs.
        # Before stock computes constants, since it leaves a constant ``arange``.
        Row(arange.DecomposeDynamicArangePass, "DecomposeDynamicFullPass", DYNAMIC),
        Row(float_sums.SumInStagesPass, "DecomposeSumPass"),  # Every formula has added its sums by then.
        Row(cumsum.TypeCumsumInputPass, "DecomposeCumsumPass"),
        Row(DROP, "FuseConsecutiveRescalesPass"),  # It drops the saturation between two int8 operators.
        # Not earlier: TOSA operators check dtypes, and int8 values are traced as float until
        # InsertTableOpsPass has run.
        Row(avg_pool.RewriteLateAvgPoolPass, "RewriteMaxPool2dPass"),
        Row(max_pool.RewriteDynamicMaxPoolPass, "RewriteMaxPool2dPass", DYNAMIC),
        # Once while convolutions still have torch's form, and once when each product is a MATMUL.
        Row(accumulators.SplitLongSumsPass, "RewriteConvPass"),
        Row(accumulators.SplitLongSumsPass, FIRST_VIEW_OR_PAD_PASS),
        # By now, stock's decompositions have added all their integer operators, slices, pads and permutes.
        Row(infinite_values.OpenClampsPass, FIRST_VIEW_OR_PAD_PASS),
        Row(large_scales.LimitScalesPass, FIRST_VIEW_OR_PAD_PASS),
        Row(in_float.LateIntegersInFloatPass, FIRST_VIEW_OR_PAD_PASS),
        Row(slice.RewriteDynamicSlicePass, FIRST_VIEW_OR_PAD_PASS, DYNAMIC),
        Row(pad.RewriteDynamicPadPass, FIRST_VIEW_OR_PAD_PASS, DYNAMIC),
        Row(optimize.OptimizeLayoutPass, FIRST_VIEW_OR_PAD_PASS, DYNAMIC),
        # These branch on sizes. Our slice and average-pool passes do the work of the first three.
        Row(DROP, "DecomposeAvgPool2dPass", DYNAMIC),
        Row(DROP, "DecomposeStridedSliceCopyPass", DYNAMIC),
        Row(DROP, "RewriteAvgPool2dPass", DYNAMIC),
        Row(DROP, "RewriteHighRankSingletonPermutePass", DYNAMIC),
        # These take size nodes for tensors. OptimizeLayoutPass does their work.
        Row(DROP, "CanonicalizeViewCopyPermutePass", DYNAMIC),
        Row(DROP, "FuseIdenticalInputTransformsPass", DYNAMIC),
        Row(DROP, "PropagateViewCopyPermuteDownPass", DYNAMIC),
        Row(DROP, "PropagateViewCopyPermuteUpPass", DYNAMIC),
        # LowerSizesToShapesPass does their work, last, so that no other pass meets a shape operator.
        Row(DROP, "DeduplicateConstShapesPass", DYNAMIC),
        Row(DROP, "FuseConsecutiveConcatShapesPass", DYNAMIC),
        Row(DROP, "InsertConstShapesPass", DYNAMIC),
        Row(DROP, "ResolveViewCopyInferredDimPass", DYNAMIC),
        Row(DROP, "SymbolicToTosaShapesPass", DYNAMIC),
        Row(large_scales.LimitScalesPass),  # Again, for the rescales that stock has added since.
        Row(volume_dilations.StackDepthTapsPass, when=DYNAMIC),  # Once its padding is fixed.
        Row(long_pads.SplitLongPadsPass, when=DYNAMIC),  # After every pass that emits a PAD.
        Row(shape_operators.LowerSizesToShapesPass, when=DYNAMIC),
        # After the stock passes that merge equal constants and neighbouring operators.
        Row(channel_groups.SplitOutputChannelsPass, when=When.SHARED_WEIGHTS),
        Row(channel_groups.SplitIntoWideGroupsPass, when=When.WIDE_GROUPS),
        # Around vela's faults; see docs/ethos-u.md. First those that add slices, joins and transposes.
        Row(refusals.DeclineForVelaPass, when=When.ETHOS_U),
        Row(long_dilations.SpreadKernelsPass, when=When.ETHOS_U),
        Row(kept_sums.SplitStridedConvolutionsPass, when=When.BUFFERED_WEIGHTS),
        Row(cached_biases.DistinguishWeightsPass, when=When.ETHOS_U),
        Row(wide_padding.PadExplicitlyPass, when=When.ETHOS_U),
        # It crops the result, which the next row must see.
        Row(gapped_transposed_convs.CloseKernelGapsPass, when=When.ETHOS_U),
        Row(cropped_transposed_convs.CropAfterTransposedConvolutionPass, when=When.ETHOS_U),
        Row(large_average_pools.PoolBatchAsChannelsPass, when=When.ETHOS_U),
        Row(long_gathers.SplitLongGathersPass, when=When.ETHOS_U),
        Row(long_sums.SumInPartsPass, when=When.ETHOS_U),
        Row(long_tiles.TileInStagesPass, when=When.ETHOS_U),
        Row(leading_scalars.FlattenAroundScalarsPass, when=When.ETHOS_U),
        Row(transposed_constants.StoreTransposedPass, when=When.ETHOS_U),
        # Then those that only add copies, which look at the final neighbours of each operator.
        Row(fused_slices.CopySlicesPass, when=When.ETHOS_U),
        Row(fused_concats.CopyIntoConcatsPass, when=When.ETHOS_U),
        Row(transposed_weights.CopyTransposedConvolutionsPass, when=When.ETHOS_U),
        Row(dilated_rows.CopyDilatedRowsPass, when=When.ETHOS_U),
        Row(fused_activations.SeparateActivationsPass, when=When.ETHOS_U),
        Row(misplaced_tables.SeparateTablesPass, when=When.SMALL_U55),
        Row(u55_rescales.IsolateRescalesPass, when=When.ETHOS_U),
        Row(shared_rescales.CopySharedRescalesPass, when=When.ETHOS_U),
        Row(widened_results.CopyWidenedResultsPass, when=When.ETHOS_U),
        Row(reshaped_operands.CopyReshapedOperandsPass, when=When.ETHOS_U),
        Row(short_buffers.CopyShortBuffersPass, when=When.ETHOS_U),
        Row(lost_outputs.KeepOutputsPass, when=When.ETHOS_U),
        Row(returned_inputs.CopyReturnedInputsPass, when=When.ETHOS_U),
        Row(wide_copies.DeclineWideCopiesPass, when=When.ETHOS_U),  # Those copies count too.
    ],
    # The runtime has no kernels for these, and only now is it known which ones no delegate takes.
    Stage.CPU: [
        Row(cpu_pad.DecomposeCpuPadPass),
        Row(size_powers.SizePowersAsTensorsPass),
        Row(integer_kernels.RespellForIntegerKernelsPass),
    ],
}


def rows_of(stage: Stage, facts: When) -> list[Row]:
    """The rows that apply, in order."""
    return [row for row in TABLE[stage] if row.when in facts]
