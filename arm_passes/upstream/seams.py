"""The places where the corrected pipeline enters ExecuTorch.

A compile spec drops keys that it does not know, and the backend id must stay stock because the device
runtime looks it up. So there is no argument through which to hand over another pass list. These wrappers
are installed on first use, and each changes nothing unless its callback, which looks at the calling
thread's context or at the graph, says so.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from torchao.quantization.pt2e import export_utils, quantize_pt2e

from arm_passes.upstream.arm import imported, missing
from arm_passes.upstream.exir import duplicate_constants

_lock = threading.Lock()
_installed = False


class Callbacks(Protocol):
    """What the driver supplies."""

    def passes(self, passes: list[Any], graph_module: Any, program: Any) -> list[Any]:
        """The list to run in place of ``passes``. ``program`` is None before quantization."""

    def preprocess(self, stock: Callable[[Any, Any], Any], program: Any, compile_spec: Any) -> Any:
        """Lowers one delegate to TOSA."""

    def before_cutting(self, program: Any, tags: dict[str, Any]) -> bool:
        """May edit a tagged program and its ``tags``, and tells whether it did.

        exir forbids edits inside ``partition()``, and hands that method fake weights. By now it has compared
        the graphs and put the real weights back.
        """

    def is_correcting(self) -> bool:
        """Whether the calling thread runs the corrected pipeline."""


def install(callbacks: Callbacks) -> None:
    """Installs the wrappers, once. Refuses, having changed nothing, if one of the places is gone."""
    global _installed
    with _lock:
        if _installed:
            return
        manager_module = imported("backends.arm._passes", "arm_pass_manager")
        visitor_module = imported("backends.arm.operators", "node_visitor")
        backend = imported("backends.arm.tosa.backend", "TOSABackend")
        stock_transform = imported("backends.arm._passes", "ArmPassManager._transform")
        stock_manager = imported("backends.arm._passes", "arm_pass_manager.GraphModulePassManager")
        stock_preprocess = imported("backends.arm.tosa.backend", "TOSABackend._preprocess")
        stock_report = imported("backends.arm.tosa.backend", "debug_fail")
        stock_visitors = imported("backends.arm.operators", "node_visitor.get_node_visitors")
        transposed = imported("backends.arm.operators.op_tosa_transpose_conv2d", "TransposeConv2dVisitor")
        backend_api = imported("exir.backend", "backend_api")
        cutters = {
            name: imported("exir.backend.backend_api", name)
            for name in ("_create_partitions", "_partition_and_lower")
        }

        def settled_first(cut: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(cut)
            def wrapper(module: Any, result: Any, program: Any, is_submodule: bool = False) -> Any:
                if not is_submodule and callbacks.before_cutting(program, result.partition_tags):
                    duplicate_constants(program, result.partition_tags)
                return cut(module, result, program, is_submodule)

            return wrapper

        @wraps(stock_transform)
        def transform(manager: Any, exported_program: Any, graph_module: Any) -> Any:
            # Skips, insertions and ordering checks compare exact types, and are all done by now.
            listed = manager.passes
            manager.passes = callbacks.passes(listed, graph_module, exported_program)
            try:
                return stock_transform(manager, exported_program, graph_module)
            finally:
                manager.passes = listed

        def graph_module_manager(passes: list[Any]) -> Callable[[Any], Any]:
            return lambda module: stock_manager(callbacks.passes(passes, module, None))(module)

        @wraps(stock_preprocess)
        def preprocess(edge_program: Any, compile_spec: Any) -> Any:
            return callbacks.preprocess(stock_preprocess, edge_program, compile_spec)

        @wraps(stock_visitors)
        def get_node_visitors(*args: Any) -> Any:
            visitors = stock_visitors(*args)
            # Upstream registers this visitor for TOSA 1.0 only; the operator is the same in 1.1.
            if callbacks.is_correcting() and transposed.target not in visitors:
                visitors[transposed.target] = transposed(*args)
            return visitors

        def debug_fail(node: Any, *args: Any) -> None:
            """The serializer calls this while it handles an error."""
            vars(sys.exception()).setdefault("node", node)
            stock_report(node, *args)

        imported("backends.arm.tosa", "backend").debug_fail = debug_fail
        manager_module.ArmPassManager._transform = transform
        manager_module.GraphModulePassManager = graph_module_manager
        backend._preprocess = staticmethod(preprocess)
        visitor_module.get_node_visitors = get_node_visitors
        for name, cut in cutters.items():
            setattr(backend_api, name, settled_first(cut))
        _installed = True


def _members(quantizer: Any) -> list[Any]:
    """``quantizer``, and those that it is composed of."""
    return [quantizer, *(each for part in getattr(quantizer, "quantizers", ()) for each in _members(part))]


@cache
def leave_folds_to(quantizer_class: type[Any]) -> None:
    """Has ``prepare_pt2e`` set ``folds_are_due`` on such a quantizer, instead of folding batch norms.

    ``prepare_pt2e`` folds before it first calls the quantizer, so the wrapper reads the quantizer from the
    caller's local variable ``quantizer``. tests/upstream/test_frames.py fails if that is renamed.
    """

    def unless_ours(fold: Callable[[Any], None]) -> Callable[[Any], None]:
        @wraps(fold)
        def wrapper(model: Any) -> None:
            given = _members(sys._getframe(1).f_locals.get("quantizer"))
            ours = [each for each in given if isinstance(each, quantizer_class)]
            for each in ours:
                each.folds_are_due = True
            if not ours:
                fold(model)

        return wrapper

    with _lock:
        if not hasattr(quantize_pt2e, "_fuse_conv_bn_"):
            raise missing("torchao whose prepare_pt2e calls _fuse_conv_bn_")
        for name in {"_fuse_conv_bn_", "_fuse_linear_bn_"} & vars(quantize_pt2e).keys():
            setattr(quantize_pt2e, name, unless_ours(getattr(quantize_pt2e, name)))


def is_preparing_to_train() -> bool:
    """Whether ``prepare_qat_pt2e`` is the caller. It tells a quantizer nothing of that."""
    callers = (
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)
    )
    return (quantize_pt2e.__name__, "prepare_qat_pt2e") in callers


@cache
def _due_after_prepare() -> WeakKeyDictionary[Any, Callable[[Any], None]]:
    stock_prepare = quantize_pt2e.prepare
    due: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()

    @wraps(stock_prepare)
    def prepare(*args: Any, **kwargs: Any) -> Any:
        prepared = stock_prepare(*args, **kwargs)
        if action := due.pop(prepared.graph, None):
            action(prepared)
        return prepared

    quantize_pt2e.prepare = prepare
    return due


def after_prepare(model: Any, action: Callable[[Any], None]) -> None:
    """Has torchao call ``action`` on the annotated ``model``, once that has its observers."""
    with _lock:
        _due_after_prepare()[model.graph] = action


@cache
def hook_modes(mark: str, set_mode: Callable[[Any, bool], None]) -> None:
    """To move a model with the attribute ``mark`` to training or eval, torchao calls only ``set_mode``."""

    def unless_marked(switch: Callable[[Any, bool], None]) -> Callable[[Any, bool], None]:
        @wraps(switch)
        def wrapper(model: Any, train_to_eval: bool) -> None:
            if hasattr(model, mark):
                set_mode(model, not train_to_eval)
            else:
                switch(model, train_to_eval)

        return wrapper

    with _lock:
        for name in ("_replace_batchnorm", "_replace_dropout"):
            if not hasattr(export_utils, name):
                raise missing(f"torchao that switches modes with {name}")
            setattr(export_utils, name, unless_marked(getattr(export_utils, name)))
