"""Before quantization: any other float operator that Arm's quantizer does not know, such as ``unfold``
-> torch's own definition of it, if that comes down to operators which the quantizer knows

exir uses the same definitions, but only after quantization, which leaves their parts in float. The parts
that only move data then share one scale, as Arm's quantizer arranges for those that it knows.
"""

import operator
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.kinds import CASTS
from arm_passes.passes.base.nodes import aten, is_tensor, operator_of, same_shape, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Respelling
from arm_passes.passes.masks.infinities import carriers_of_infinity
from arm_passes.upstream.arm import QUANTIZABLE, aten_op
from arm_passes.upstream.torch_private import (
    TorchDispatchMode,
    decomposition_of,
    pytree,
    real_tensors,
    schema_of,
)
from arm_passes.upstream.tracing.fake_results import fresh_like

# A pass of Arm's or of ours takes these apart later, or has left them whole on purpose.
_LEFT_TO_OTHERS = {"adaptive_max_pool2d", "add", "div", "dropout", "full_like", "masked_fill", "mul", "pow"}
_LEFT_TO_OTHERS |= {"copy", "select_scatter", "sign", "slice_scatter", "sub", "type_as", "var", *CASTS}
# The passes that run again after this one respell these.
_RESPELLED = {"clamp_max", "clamp_min", "new_full", "new_ones", "new_zeros", "ones_like", "tril", "triu"}
# For the same work, Arm's quantizer knows only the second.
_RENAMED = {
    aten.unfold.default: aten.unfold_copy.default,
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
}


def _is_known(target: Any) -> bool:
    name = schema_of(target).name.partition("::")[2]
    return target in QUANTIZABLE or name in _LEFT_TO_OTHERS or target is aten.rsub.Scalar


def _holds_floats(value: Any) -> bool:
    return any(torch.is_tensor(each) and each.is_floating_point() for each in pytree.tree_leaves(value))


class _Recorder(TorchDispatchMode):
    """Runs an operator on traced values, and makes a node for each known operator that it comes down to."""

    def __init__(self, build: Builder) -> None:
        super().__init__()
        self.build, self.nodes = build, dict[int, tuple[Node, torch.Tensor]]()

    def value_of(self, node: Node) -> Any:
        value = node.meta["val"]
        if torch.is_tensor(value):
            value = fresh_like(value) if id(value) in self.nodes else value
            self.nodes[id(value)] = node, value
        elif isinstance(value, list | tuple):
            items = (self.build(operator.getitem, node, index) for index in range(len(value)))
            value = type(value)(map(self.value_of, items))
        return value

    def node_of(self, value: torch.Tensor) -> Node:
        if id(value) in self.nodes:
            return self.nodes[id(value)][0]
        if type(value) is not torch.Tensor or value.dim():
            raise Declined("its definition makes a tensor that cannot be traced")
        with real_tensors():  # torch wraps a number without calling an operator.
            number = value.item()
        return self.build.constant(number, value.dtype, 0)

    def __torch_dispatch__(self, target: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(target)
        if not any("Tensor" in str(each.type) for each in schema.returns):
            return target(*args, **kwargs)
        if schema.is_mutable or target.namespace != "aten":
            raise Declined(f"its definition needs {target}")
        target, name = _RENAMED.get(target, target), schema.name.partition("::")[2]
        is_float = target is self.build.source.target or _holds_floats((args, kwargs))
        if is_float and not _is_known(target) and name not in _RESPELLED:
            with self:
                result = (
                    definition(*args, **kwargs)
                    if (definition := decomposition_of(target))
                    else NotImplemented
                )
            if result is NotImplemented:
                raise Declined(f"its definition needs {target}")
            return result
        args, kwargs = pytree.tree_map_only(torch.Tensor, self.node_of, (args, kwargs))
        if name == "_to_copy":
            return self.value_of(self.build.cast(args[0], kwargs.get("dtype") or args[0].meta["val"].dtype))
        return self.value_of(self.build(target, *args, **kwargs))


class DecomposeUnknownPass(Respelling):
    """Leaves an operator whole if any of its parts would stay in float."""

    def call(self, graph_module: GraphModule) -> PassResult:
        self._in_float = carriers_of_infinity(graph_module)
        return super().call(graph_module)

    def decide(self, node: Node) -> Answer:
        if not operator_of(node) or aten_op(node.target).namespace != "aten" or node in self._in_float:
            return LEAVE
        is_unknown = _holds_floats(node.meta.get("val")) and not _is_known(node.target)
        is_defined = node.target in _RENAMED or decomposition_of(node.target)
        return REWRITE if is_unknown and is_defined else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        recorder = _Recorder(build)
        args, kwargs = map_arg((node.args, node.kwargs), recorder.value_of)
        args = tuple(list(x) if isinstance(x, list) else x for x in args)  # A definition may edit a list.
        try:
            values = recorder.__torch_dispatch__(node.target, (), args, kwargs)
        except RuntimeError as error:  # Such as a definition that branches on the data.
            raise Declined(f"torch cannot trace its definition: {error}") from error
        readers = [node] if is_tensor(node) else list(node.users)
        results = {
            each: recorder.node_of(values if each is node else values[each.args[1]]) for each in readers
        }
        for old, new in results.items():
            if not same_shape(shape_of(old), shape_of(new)) or old.meta["val"].dtype != new.meta["val"].dtype:
                raise Declined("its definition gives another shape or dtype")
        for old, new in {old: build.laid_out_like(new, old) for old, new in results.items()}.items():
            old.replace_all_uses_with(new)
        return node
