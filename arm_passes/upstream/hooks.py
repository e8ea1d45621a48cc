"""Arm's classes, with a public name for each private method that this package overrides or calls."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from arm_passes.upstream.arm import DISALLOW_TFA, ArmPassManager, imported, stock_pass
from arm_passes.upstream.repairing import repair_before
from arm_passes.upstream.seams import leave_folds_to

_Partitioner: Any = imported("backends.arm.tosa.partitioner", "TOSAPartitioner")
_Quantizer: Any = imported("backends.arm.quantizer", "TOSAQuantizer")
_RewriteConv: Any = stock_pass("RewriteConvPass")
for _hook in ("_tag_module", "_create_operator_support"):
    imported("backends.arm.tosa.partitioner", f"TOSAPartitioner.{_hook}")

stock_pass("FoldScalarMulIntoConvPass._get_scale_tensor")
stock_pass("FuseDuplicateUsersPass._build_user_signature")
stock_pass("RewriteConvPass._rewrite_weight")
stock_pass("PropagateViewCopyPermuteUpPass._maybe_split_upwards_cat_fanout")
stock_pass("PropagateViewCopyPermuteUpPass._maybe_swap_slice_view_args")
is_fuseable_input = stock_pass("FuseQuantizedActivationPass._is_fuseable_input")


class HookedPartitioner(_Partitioner):
    """Hands tagging and operator support to ``plan``, while there is one."""

    plan: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        repair_before(HookedPartitioner)

    @property
    def has_custom_operators(self) -> bool:
        return bool(self._custom_partition_ops)

    def _tag_module(self, module: Any, program: Any, reporter: Any, *rest: Any) -> set[str]:
        stock = super()._tag_module
        if self.plan is None or module is not program.graph_module:
            return stock(module, program, reporter, *rest)
        return self.plan.tag(lambda twin: stock(twin, program, reporter, *rest), reporter._rejected_nodes)

    def _create_operator_support(self, program: Any, reporter: Any) -> Any:
        stock = super()._create_operator_support(program, reporter)
        return self.plan.support(stock, reporter) if self.plan else stock


def _chainable(setter: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(setter)
    def chained(self: Any, *args: Any, **kwargs: Any) -> Any:
        getattr(super(HookedQuantizer, self), setter.__name__)(*args, **kwargs)
        return self

    return chained


class HookedQuantizer(_Quantizer):
    """Takes over torchao's folds, and knows when Arm's own entry point goes on to prepare the branches."""

    stock_prepares_branches = False
    folds_are_due = False  # From the start of ``prepare_pt2e`` until the quantizer has made them.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        leave_folds_to(HookedQuantizer)

    def mark_excluded(self, model: Any) -> None:
        """Marks the nodes that the user's settings keep in float, as Arm does before its own passes."""
        if hasattr(self.quantizer, "_set_disallow_tfa_for_nodes"):
            self.quantizer._set_disallow_tfa_for_nodes(model)
            return
        excluded = dict.fromkeys(model.graph.nodes, True)
        for each in reversed(self.quantizer.quantizers):  # The first one that finds a node decides.
            if hasattr(each, "node_finder"):
                excluded |= dict.fromkeys(
                    each.node_finder.find_nodes(model), each.quantization_config is None
                )
            elif each is not self.quantizer.shared_qspec_quantizer and self.global_config is None:
                excluded = dict.fromkeys(excluded, False)  # A quantizer of the user's own may take any node.
        for node, is_excluded in excluded.items():
            if is_excluded:
                node.meta[DISALLOW_TFA] = True

    def _quantize_with_submodules(self, *args: Any, **kwargs: Any) -> Any:
        worker = copy.copy(self)
        worker.stock_prepares_branches = True
        return self.with_branches_converted(
            super(HookedQuantizer, worker)._quantize_with_submodules(*args, **kwargs)
        )

    def with_branches_converted(self, model: Any) -> Any:
        """What Arm's own entry point returns, given the model as it has converted it."""
        return model


# Some of Arm's setters return an inner quantizer, which lacks our corrections. Ours return ``self``.
for _name in dir(_Quantizer):
    if _name.startswith(("set_", "add_", "clear_")):
        setattr(HookedQuantizer, _name, _chainable(getattr(_Quantizer, _name)))


class HookedRewriteConv(_RewriteConv):
    """Asks ``trailing_padding(size, kernel, stride, padding, dilation)``, if that is set."""

    trailing_padding: Callable[..., Any] | None = None

    def _adjust_pad_if_needed(self, *window: Any) -> Any:
        return (self.trailing_padding or super()._adjust_pad_if_needed)(*window)

    def weight_shape(self, proposed: Any) -> Any:
        """The shape to give a weight that Arm would reshape to ``proposed``."""
        raise NotImplementedError

    def _rewrite_weight(self, *args: Any, reshape_dims: Any = None, **kwargs: Any) -> Any:
        sizes = reshape_dims and self.weight_shape(reshape_dims)
        return super()._rewrite_weight(*args, reshape_dims=sizes, **kwargs)


class HookedFuseDuplicates(stock_pass("FuseDuplicateUsersPass")):  # type: ignore[misc]
    """Two calls are duplicates only if ``also_compared`` gives the same for both."""

    def also_compared(self, node: Any) -> Any:
        raise NotImplementedError

    def _build_user_signature(self, node: Any) -> Any:
        signature = super()._build_user_signature(node)
        return signature and (signature, self.also_compared(node))


class HookedPropagateUp(stock_pass("PropagateViewCopyPermuteUpPass")):  # type: ignore[misc]
    """Asks before it moves a transpose above a ``cat``, or a view above a slice."""

    def may_rebuild(self, node: Any) -> bool:
        raise NotImplementedError

    def may_view_first(self, cut: Any, shape: Any, arguments: Any) -> bool:
        """Whether a view of ``shape``, and then a slice by ``arguments``, may stand for the slice ``cut``."""
        raise NotImplementedError

    def _maybe_swap_slice_view_args(self, node: Any, next_node: Any, *rest: Any) -> Any:
        swap = super()._maybe_swap_slice_view_args(node, next_node, *rest)
        return swap if swap and self.may_view_first(next_node, swap[0][1], swap[1][1:]) else None

    def _maybe_split_upwards_cat_fanout(self, node: Any, next_node: Any) -> bool:
        return self.may_rebuild(next_node) and super()._maybe_split_upwards_cat_fanout(node, next_node)


class HookedPropagateDown(stock_pass("PropagateViewCopyPermuteDownPass")):  # type: ignore[misc]
    """Moves a transpose below a region of elementwise operators only if it ``may_pass_over`` that.

    Releases before 1.6 make no such move.
    """

    def may_pass_over(self, transpose: Any, region: list[Any]) -> bool:
        raise NotImplementedError

    def _plan_pointwise_region_move(self, node: Any) -> Any:
        plan = super()._plan_pointwise_region_move(node)
        return (
            plan if plan and self.may_pass_over(node, [each for each, _ in plan.nodes_and_shapes]) else None
        )


class HookedFoldScale(stock_pass("FoldScalarMulIntoConvPass")):  # type: ignore[misc]
    """Folds a factor into a convolution only if it ``may_fold`` the one and ``may_fold_into`` the other."""

    def may_fold_into(self, conv: torch.fx.Node) -> bool:
        raise NotImplementedError

    def _is_foldable_conv(self, conv_node: torch.fx.Node, mul_node: torch.fx.Node) -> bool:
        return super()._is_foldable_conv(conv_node, mul_node) and self.may_fold_into(conv_node)

    def may_fold(self, factor: torch.Tensor) -> bool:
        raise NotImplementedError

    def _get_scale_tensor(self, scale: Any) -> Any:
        factor = super()._get_scale_tensor(scale)
        return factor if factor is not None and self.may_fold(factor) else None


class UnorderedPass(stock_pass("ArmPass")):  # type: ignore[misc]
    """An ``ArmPass`` that requires no pass to run after it, except those that its stock base requires."""

    _passes_required_after: Any = frozenset()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        stock = cls.__mro__[cls.__mro__.index(UnorderedPass) + 1]
        if stock is not UnorderedPass.__base__:
            cls._passes_required_after = stock._passes_required_after  # type: ignore[attr-defined]


def stock_backend_passes(compile_spec: Any) -> list[Any]:
    """The list that Arm's pass manager builds, with its skips and insertions."""
    manager = ArmPassManager(compile_spec)
    manager._transform = lambda program, graph_module: graph_module  # Run nothing.
    program = torch.export.export(torch.nn.Identity(), (torch.zeros(1),))
    manager.transform_to_backend_pipeline(program, program.graph_module)
    return manager.passes
