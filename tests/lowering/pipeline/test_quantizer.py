"""No correction is lost through a setter or a crash, and the user's exclusions hold."""

import pytest
import torch
from executorch.backends.arm import quantizer as stock
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.vgf import VgfCompileSpec
from executorch.backends.cortex_m.quantizer.node_finders import GlobalNodeFinder
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

import arm_passes
from arm_passes.model.errors import root_cause
from arm_passes.passes.integers.promotion import PromoteOperandsPass
from arm_passes.symbolic import guards
from arm_passes.upstream.arm import stock_pass
from tests import harness, references
from tests.corpus import SEQ, One, T, _one

CONFIG = stock.get_symmetric_quantization_config()
aten = torch.ops.aten


def ours(**options):
    return arm_passes.TOSAQuantizer(TosaCompileSpec(harness.INT8), **options).set_global(CONFIG)


def prepared_targets(quantizer, *layers):
    program = torch.export.export(nn.Sequential(nn.Linear(4, 4), *layers).eval(), (torch.randn(2, 3, 4),))
    return [node.target for node in prepare_pt2e(program.module(), quantizer).graph.nodes]


@pytest.mark.parametrize(
    ("cls", "spec"),
    [
        (arm_passes.TOSAQuantizer, lambda: TosaCompileSpec(harness.INT8)),
        (arm_passes.EthosUQuantizer, lambda: EthosUCompileSpec("ethos-u85-256")),
        (arm_passes.VgfQuantizer, VgfCompileSpec),
    ],
)
def test_every_setter_returns_our_quantizer(cls, spec):
    quantizer = cls(spec(), use_composable_quantizer=True)
    calls = {
        "add_quantizer": [ours()],
        "set_global": [CONFIG],
        "set_io": [CONFIG],
        "set_module_name": ["0", None],
        "set_module_type": [nn.Mish, None],
        "set_node_finder": [CONFIG, GlobalNodeFinder()],
        "set_node_name": ["mish", None],
        "set_node_target": [aten.mish.default, None],
    }
    assert calls.keys() == {name for name in dir(cls) if name.startswith(("set_", "add_", "clear_"))}
    for name, arguments in calls.items():
        assert getattr(quantizer, name)(*arguments) is quantizer, name


@pytest.mark.parametrize(
    ("composable", "setter", "key"),
    [
        (True, "set_module_name", "1"),
        (True, "set_module_type", nn.Mish),
        (True, "set_node_target", aten.mish.default),
        (True, "set_node_name", "mish"),
        (False, "set_module_name", "1"),
    ],
)
def test_what_the_user_excludes_stays_whole(composable, setter, key):
    quantizer = ours(use_composable_quantizer=composable)
    getattr(quantizer, setter)(key, None)
    targets = prepared_targets(quantizer, nn.Mish(), nn.RMSNorm(4))
    assert aten.mish.default in targets and aten.rms_norm.default not in targets


def _raising(*_):
    raise KeyError("planted")


@pytest.mark.parametrize("cls", [PromoteOperandsPass, stock_pass("DecomposeLayerNormPass")])
def test_a_pass_that_crashes_is_not_skipped(monkeypatch, cls):
    monkeypatch.setattr(cls, "call", _raising)
    with pytest.raises(Exception) as raised:
        prepared_targets(ours(), nn.LayerNorm(4))
    assert root_cause(raised.value).args == ("planted",)


def test_a_stock_pass_that_crashes_on_one_operator_says_so(monkeypatch):
    cls = stock_pass("DecomposeLayerNormPass")
    call = cls.call

    def crash(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=aten.layer_norm.default):
            raise KeyError(node.name)
        return call(self, graph_module)

    monkeypatch.setattr(cls, "call", crash)
    with pytest.warns(
        arm_passes.CpuFallbackWarning, match="DecomposeLayerNormPass raised KeyError on layer_norm"
    ):
        assert aten.layer_norm.default in prepared_targets(ours(), nn.LayerNorm(4))


@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
@pytest.mark.parametrize(
    "reduce",
    [
        pytest.param(lambda x: x.mean(0), id="mean"),
        pytest.param(lambda x: x.sum(-1).amax(0).mean(), id="others", marks=pytest.mark.slow),
    ],
)
def test_reducing_a_single_value(executor, quick_observers, reduce, target, static):
    case = _one("", lambda x: reduce(x.abs().sum()), SEQ, T)
    harness.check(executor, case, target, static=static)


def test_a_reshape_that_export_ties_to_a_derived_dimension():
    """Export assumes that the width divides the height, as in the example, and later steps ask again."""

    class Rows(torch.nn.Module):
        def forward(self, x):
            y = x.reshape(-1, x.shape[2])
            y = torch.where((torch.arange(y.shape[0]).view(-1, 1) - 2).abs() <= 0, y, -y)
            z = torch.where(torch.arange(y.shape[1]).view(1, -1) < y.shape[1] / 2, y, -y)
            return torch.where(y > 0.25, z, -torch.inf).relu()

    inputs = (torch.linspace(-2, 2, 192).reshape(1, 6, 8, 4),)
    sizes = {2: torch.export.Dim("h", min=2, max=13) + 1, 3: torch.export.Dim("w", max=6)}
    program = torch.export.export(Rows(), inputs, dynamic_shapes=(sizes,))
    converted = harness.quantize(program, harness.INT8, [inputs], original=Rows())
    assert references.sqnr([[converted(*inputs)]], [[Rows()(*inputs)]]) > 30


@pytest.mark.parametrize("is_proved", [True, False])
def test_chunks_of_an_axis_without_a_maximum(executor, quick_observers, monkeypatch, is_proved):
    """Quantizing must not crash even where we cannot prove again what export has traced."""
    if not is_proved:
        monkeypatch.setattr(guards, "_answer_of_export", lambda *_: None)
    module, x = One(lambda x: (x.softmax(1), x.relu().chunk(2, 1)[1])), torch.randn(2, 9, 7)
    shapes, samples = (dict.fromkeys((1, 2), torch.export.Dim.AUTO),), [(x,), (torch.randn(2, 12, 3),)]
    program = torch.export.export(module, (x,), dynamic_shapes=shapes)
    converted = harness.quantize(program, harness.INT8, samples, original=module)
    monkeypatch.undo()
    program = torch.export.export(converted, (x,), dynamic_shapes=shapes)
    lowering = harness.lower(program, harness.INT8)
    assert lowering.delegates
    for inputs in samples:
        harness.assert_matches(executor, lowering, program, converted, inputs)
