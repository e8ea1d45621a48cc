"""Padding is called safe only where the graph shows it, and a ``Runner`` then gives the model's results."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.export import Dim

from arm_passes.buckets import (
    Bucket,
    Cost,
    Manifest,
    NoBucketError,
    Port,
    Quantization,
    Runner,
    compile_buckets,
)
from arm_passes.buckets.padding import check_padding
from arm_passes.buckets.parts import Part, export_parts
from arm_passes.model.exported import Model, Source
from arm_passes.model.graphs import dtype_name
from arm_passes.model.quantize import quantize
from arm_passes.model.target import Target
from arm_passes.testing import reference_runner
from tests.buckets import padding_models as models
from tests.buckets.padding_models import LEAKING, SAFE, Masked, Net, conv, linear
from tests.schemas import validated

TIME = Dim.DYNAMIC(min=6, max=16)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs_for(module, batch, length, scale=1.0, shift=0.0):
    x = torch.randn(batch, length, 4) * scale + shift
    if not isinstance(module, Masked):
        return (x,)
    keeps = torch.rand(batch, length) < 0.7
    keeps[:, 0] = True
    return x, torch.where(keeps, module.keep, module.drop)


def exported(module, example, axes):
    with torch.no_grad():
        program = torch.export.export(module.eval(), example, dynamic_shapes=[axes] * len(example))
    return Model(program, module)


def runner_for(model, largest, converted=None):
    """A ``Runner`` with one bucket, the shapes of ``largest``, that calls the eager model."""
    named = dict(zip(model.space.names, largest, strict=True))
    shapes = {name: tuple(each.shape) for name, each in named.items()}
    padding = check_padding(model, [Part(model, converted or model, {"forward": shapes})])
    ports = tuple(Port(name, dtype_name(each.dtype), None) for name, each in named.items())
    bucket = Bucket("forward", shapes, {}, Cost(0, 0, 0, 0))
    manifest = Manifest.from_json(Manifest("", 0, "", ports, (), (bucket,), padding=padding).to_json())

    def execute(method, operands):
        result = (converted or model).call(operands)
        return [*result.outputs, *result.state.values()]

    return Runner(manifest, execute)


def assert_pads(model, run, batches):
    """Large values of one sign let a padded position win a maximum; small ones let it count in a sum."""
    module = model._module
    for length in range(6, 17):
        for scale, shift in ((1, 0), (10, 0), (1, -10), (1e-3, 0)):
            inputs = inputs_for(module, batches[length % len(batches)], length, scale, shift)
            due = model.call(inputs)
            torch.testing.assert_close(
                run(*inputs), [*due.outputs, *due.state.values()], atol=1e-3, rtol=1e-3
            )


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param(Dim.STATIC, id="fixed"),
        pytest.param(Dim.DYNAMIC(min=2, max=4), id="dynamic", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", SAFE)
def test_pads(name, batch):
    module = SAFE[name]()
    model = exported(module, inputs_for(module, 3, 10), {0: batch, 1: TIME})
    batches = [3] if batch is Dim.STATIC else [2, 3, 4]
    run = runner_for(model, inputs_for(module, batches[-1], 16))
    assert run.manifest.padding.unchanged, run.manifest.padding.reason
    assert_pads(model, run, batches)


@pytest.mark.parametrize("name", LEAKING)
def test_refuses_and_names_the_operator(name):
    operator, build = LEAKING[name]
    module = build()
    run = runner_for(exported(module, inputs_for(module, 1, 10), {1: TIME}), inputs_for(module, 1, 16))
    with pytest.raises(NoBucketError, match=rf"cannot be padded: padding leaks at aten\._?({operator})\."):
        run(*inputs_for(module, 1, 9))


_STEPS = [
    lambda draw: Net(lambda x, a: a(x), linear()),
    lambda draw: Net(lambda x, a: a(x.mT).mT, conv(draw.randint(1, 3), padding=draw.randint(0, 2))),
    lambda draw: Net(
        lambda x, a: a(x.mT).mT, nn.ConvTranspose1d(4, 4, draw.randint(2, 3), 2, draw.randint(0, 1))
    ),
    lambda draw: Net(
        lambda x, a: a(x.mT).mT, nn.AvgPool1d(2, 1, draw.randint(0, 1), False, draw.random() < 0.5)
    ),
    lambda draw: Net(lambda x, a: a(x[:, None])[:, 0], nn.MaxPool2d((3, 1), 1, (1, 0))),
    lambda draw: Net(lambda x, a: a(x.mT).mT, nn.ConstantPad1d((1, draw.randint(0, 1)), draw.randint(0, 1))),
    lambda draw: Net(lambda x: x[:, :-1]),
    lambda draw: Net(lambda x: x[:, 1:]),
    lambda draw: Net(lambda x: x.relu()),
    lambda draw: Net(lambda x: x.cumsum(1)),
    lambda draw: Net(lambda x: x + x.sum(1, keepdim=True)),
    lambda draw: Net(lambda x: x - x.amax(1, keepdim=True)),
    lambda draw: Net(lambda x: torch.cat([x[:, :1], x], 1)),
]


@pytest.mark.slow
@pytest.mark.parametrize("count", [12, pytest.param(150, marks=pytest.mark.sweep)])
def test_whatever_is_called_safe_gives_the_unpadded_results(count):
    draw, verdicts = random.Random(count), set()
    for _ in range(count):
        module = nn.Sequential(*(draw.choice(_STEPS)(draw) for _ in range(draw.randint(2, 3))))
        module.insert(0, Net(lambda x: F.pad(x, (0, 0, 3, 0))))  # Long enough for any three steps.
        model = exported(module, inputs_for(module, 1, 10), {1: TIME})
        run = runner_for(model, inputs_for(module, 1, 16))
        verdicts.add(run.manifest.padding.unchanged)
        if run.manifest.padding.unchanged:
            assert_pads(model, run, [1])
        else:
            assert run.manifest.padding.reason.startswith("padding leaks at")
    assert verdicts == {True, False}


def test_the_crop_is_right_at_every_length():
    model = exported(
        nn.Conv1d(1, 2, 400, 320), (torch.randn(1, 1, 8000),), {2: Dim("n", min=4000, max=16000)}
    )
    (crop,) = runner_for(model, [torch.empty(1, 1, 16000)]).manifest.padding.crops
    assert all(crop.size(n) == (n - 400) // 320 + 1 for n in range(4000, 16001))


def test_sizes_in_steps():
    module = Net(lambda x: x.reshape(1, -1, 8) + 1)
    model = exported(module, inputs_for(module, 1, 10), {1: 2 * Dim("half", min=2, max=8)})
    run, x = runner_for(model, inputs_for(module, 1, 16)), torch.randn(1, 6, 4)
    torch.testing.assert_close(run(x), [module(x)])
    with pytest.raises(NoBucketError, match="in steps of 2"):
        run(torch.randn(1, 7, 4))


def test_sizes_that_export_ruled_out_are_not_padded():
    module = Net(lambda x: x + 1 if x.shape[1] > 8 else x - 1)
    run = runner_for(exported(module, inputs_for(module, 1, 10), {1: Dim.AUTO}), inputs_for(module, 1, 16))
    torch.testing.assert_close(run(x := torch.randn(1, 9, 4)), [x + 1])
    with pytest.raises(NoBucketError, match="from x:1x9x4"):
        run(torch.randn(1, 8, 4))


def test_a_model_that_is_exported_for_each_bucket_is_not_padded():
    module = Net(lambda x: sum(x.unbind(1)))
    source = Source(module, (torch.randn(1, 3, 4),), {}, ({1: Dim("t", min=2, max=8)},))
    padding = check_padding(*export_parts(source, ["1x4x4"]))
    assert not padding.unchanged and "once for each bucket" in padding.reason


def test_a_mask_of_unknown_meaning_must_be_given():
    module = Masked(lambda x, mask: x.masked_fill(mask[..., None], 0))
    run = runner_for(exported(module, inputs_for(module, 1, 10), {1: TIME}), inputs_for(module, 1, 16))
    with pytest.raises(TypeError, match="x, mask"):
        run(torch.randn(1, 9, 4))


def quantized_runner(module, calibration):
    model = exported(module, inputs_for(module, 1, 10), {1: TIME})
    converted = quantize(model, Target.of(TosaCompileSpec("TOSA-1.0+INT")).quantizer(None), calibration)
    return converted, runner_for(model, inputs_for(module, 1, 16), converted)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAFE)
def test_pads_once_quantized(name):
    module = SAFE[name]()
    converted, run = quantized_runner(module, [inputs_for(module, 1, 16) for _ in range(4)])
    assert run.manifest.padding.unchanged, run.manifest.padding.reason
    for length in (6, 11, 15):
        due = converted.call(inputs := inputs_for(module, 1, length, 3))
        torch.testing.assert_close(run(*inputs), [*due.outputs, *due.state.values()])


@pytest.mark.slow
def test_a_mask_that_quantization_has_erased_is_refused():
    module = SAFE["added_mask"]()
    _, run = quantized_runner(module, [(torch.randn(1, 16, 4), torch.zeros(1, 16))])
    assert run.manifest.padding.reason.startswith("once the model is quantized, padding leaks at")


@pytest.mark.slow
def test_bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=20, **sizes))
    module = Masked(lambda ids, mask, bert: bert(ids, mask, return_dict=False), bert)

    def tokens(batch, length):
        return torch.randint(20, (batch, length)), torch.ones(batch, length, dtype=torch.long)

    model = exported(module, tokens(3, 10), {0: Dim.DYNAMIC(max=4), 1: TIME})
    run, (ids, mask) = runner_for(model, tokens(4, 16)), tokens(2, 7)
    assert run.manifest.padding.unchanged, run.manifest.padding.reason
    torch.testing.assert_close(run(ids), model([ids, mask]))


@pytest.mark.slow
def test_a_lowered_model_is_padded_and_its_mask_filled_in(tmp_path):
    module = Masked(
        lambda x, m, a: (models.masked_mean(x, m, a), F.avg_pool1d(x.mT, 2)), linear(), **models.FLOATS
    )
    program = exported(module, inputs_for(module, 1, 10), {1: TIME}).program
    result = compile_buckets(program, TosaCompileSpec("TOSA-1.0+FP"), ["1x8x4", "1x16x4"])
    result.save(tmp_path / "net.pte")
    assert validated("manifest", tmp_path / "net.buckets.json")["padding"]["unchanged"]
    assert Manifest.load(tmp_path / "net.pte") == result.manifest
    with reference_runner(result) as run:
        for length in (7, 8, 11):
            x = torch.randn(1, length, 4)
            torch.testing.assert_close(run(x), list(module(x, torch.ones(1, length))))
        with pytest.raises(NoBucketError, match="no bucket takes"):
            run(torch.randn(1, 17, 4))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_other_integers_are_not_taken_for_steps(dtype):
    port = Port("x", "int8", Quantization("int8", 0.5, -3, -128, 127))
    bucket = Bucket("forward", {"x": (2,)}, {}, Cost(0, 0, 0, 0))
    run = Runner(Manifest("", 0, "", (port,), (), (bucket,)), lambda method, operands: operands)
    steps = torch.tensor([-128, 5], dtype=torch.int8)
    torch.testing.assert_close(run(steps), [steps])
    with pytest.raises(TypeError, match=re.escape(f"x is {dtype}, but the program takes int8")):
        run(steps.to(dtype))
