"""What a device needs of buckets: integers, state, any size, and files to test it with."""

import contextlib
import json
import subprocess
from pathlib import Path

import executorch
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.devtools.bundled_program.serialize import deserialize_from_flatbuffer_to_bundled_program
from executorch.exir import to_edge
from executorch.exir._serialize._program import deserialize_pte_binary
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes import buckets
from arm_passes.buckets import Manifest, NoBucketError, compile_buckets
from arm_passes.testing import reference_runner
from arm_passes.upstream.arm import RELEASE
from tests.buckets.models import CONVOLUTIONS
from tests.corpus import One
from tests.verification.checks.test_faults import Accumulator

U85, LENGTH = "ethos-u85-256", {1: Dim("t", min=2, max=16)}


@pytest.fixture
def runner():
    with contextlib.ExitStack() as stack:
        yield lambda result: stack.enter_context(reference_runner(result))


def plans(pte):
    return deserialize_pte_binary(pte).program.execution_plan


def test_integers_in_and_out(runner):
    module, program = CONVOLUTIONS.build()
    samples = CONVOLUTIONS.inputs()[:2]
    result = compile_buckets(
        program, EthosUCompileSpec(U85), CONVOLUTIONS.shapes[:2], calibration=samples, integer_io=True
    )
    assert [each.operators for each in plans(result.pte)] == [[], []]
    document = json.loads(result.manifest.to_json())
    assert [each["dtype"] for each in (*document["inputs"], *document["outputs"])] == ["int8", "int8"]
    for (x,) in samples:
        atol = 4 * document["outputs"][0]["quantization"]["scale"]
        torch.testing.assert_close(runner(result)(x), [module(x).detach()], atol=atol, rtol=0)
    with pytest.raises(NoBucketError, match=r"cannot be padded: padding leaks at aten"):
        runner(result)(torch.rand(1, 3, 20, 20))


@pytest.mark.slow
def test_a_specialized_bucket_is_the_one_that_an_export_gives():
    spec = EthosUCompileSpec(U85)
    result = compile_buckets(
        CONVOLUTIONS.build()[1], spec, CONVOLUTIONS.shapes[:2], calibration=CONVOLUTIONS.inputs()
    )
    bucket = result.manifest.buckets[1]
    alone = compile_buckets(result.methods[bucket.method].exported, spec, [])
    assert alone.manifest.buckets[0].cost.cycles == bucket.cost.cycles


def test_a_bug_in_specializing_is_reported_and_the_buckets_are_built(monkeypatch, runner):
    monkeypatch.delattr("arm_passes.buckets.specialize.bind")
    program = torch.export.export(nn.Tanh(), (torch.randn(1, 6),), dynamic_shapes=(LENGTH,))
    with pytest.warns(arm_passes.InternalErrorWarning, match="specializing a bucket raised NameError"):
        result = compile_buckets(program, TosaCompileSpec("TOSA-1.0+FP"), ["1x4", "1x8"])
    x = torch.randn(1, 8)
    torch.testing.assert_close(runner(result)(x), [x.tanh()])


@pytest.mark.slow
def test_an_export_for_each_size(tmp_path, quick_observers):
    module = One(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 4, batch_first=True))
    report = arm_passes.verify(
        *(module.eval(), (torch.randn(1, 3, 4),)),
        **{
            "dynamic_shapes": (LENGTH,),
            "target": U85,
            "buckets": ["1x2x4", "1x3x4"],
            "output": tmp_path / "net.pte",
        },
        **{
            "memory_mode": "dedicated_sram_384kb",
            "bundled": True,
            "calibration": "example",
            "file_per_bucket": True,
            "integer_io": True,
        },
    )
    assert report.ok and "Dedicated_Sram_384KB" in str(report), report
    assert [[each.id for each in plan.delegates] for plan in plans((tmp_path / "net.pte").read_bytes())] == [
        ["EthosUBackend"]
    ] * 2
    one = tmp_path / "net.forward_1x3x4.pte"
    assert [each.name for each in plans(one.read_bytes())] == ["forward_1x3x4"]
    manifest = Manifest.load(one)
    assert manifest.memory_mode == "Dedicated_Sram_384KB"
    bundle = deserialize_from_flatbuffer_to_bundled_program(one.with_suffix(".bpte").read_bytes())
    (case, *_) = bundle.method_test_suites[0].test_cases
    x, y = (
        port.quantization.dequantize(
            torch.frombuffer(bytearray(values[0].val.data), dtype=torch.int8).view(1, 3, 4)
        )
        for port, values in ((manifest.inputs[0], case.inputs), (manifest.outputs[0], case.expected_outputs))
    )
    assert bytes(bundle.program) == one.read_bytes()
    torch.testing.assert_close(y, module(x).detach(), atol=0.03, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "module",
    [
        One(lambda x, gru: gru(x)[0], nn.GRU(4, 4, batch_first=True)),
        One(lambda x, pool: pool(x.mT.tanh()), nn.MaxPool1d(2)),
    ],
    ids=["gru", "max_pool1d"],
)
def test_other_modules_that_need_an_export_for_each_size(module, runner, quick_observers):
    samples = [torch.randn(1, length, 4) for length in (2, 3)]
    result = compile_buckets(
        *(module.eval(), TosaCompileSpec("TOSA-1.0+INT"), [tuple(each.shape) for each in samples]),
        **{"args": (samples[1],), "dynamic_shapes": (LENGTH,), "calibration": samples},
    )
    for x in samples:
        torch.testing.assert_close(runner(result)(x), [module(x).detach()], atol=0.03, rtol=0)


@pytest.mark.parametrize("is_shared", [False, True])
def test_state(runner, is_shared):
    program = torch.export.export(Accumulator(), (torch.randn(5, 4),), dynamic_shapes=({0: LENGTH[1]},))
    result = compile_buckets(
        program, TosaCompileSpec("TOSA-1.0+FP"), [(2, 4), (16, 4)], share_state=is_shared
    )
    file = deserialize_pte_binary(result.pte)
    states = [
        each.val
        for plan in file.program.execution_plan
        for each in plan.values
        if getattr(each.val, "extra_tensor_info", None)
    ]
    assert [file.mutable_data[each.data_buffer_idx].storage[:16] for each in states] == [
        torch.full((4,), 0.25).numpy().tobytes()
    ] * 2
    assert [each.allocation_info.memory_id for each in states] == [1 + is_shared] * 2
    assert result.manifest.state == (buckets.Buffer("state", "float32", (4,), is_shared),)
    assert any("share_memory_arenas" in each for each in result.manifest.requires) == is_shared
    run, model, (first, second) = runner(result), Accumulator(), (torch.randn(n, 4) for n in (2, 16))
    torch.testing.assert_close(run(first), [model(first)])
    torch.testing.assert_close(run(second), [(model if is_shared else Accumulator())(second)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory_mode": "Flash"}, "unknown memory mode 'Flash' .* Shared_Sram"),
        ({"system_config": "Ethos_U55_Deep_Embedded"}, "unknown system config"),
        ({"target": "TOSA-1.0+FP", "memory_mode": "Sram_Only"}, "for Ethos-U targets"),
        ({"target": "TOSA-1.0+FP", "integer_io": True}, "cannot be integers"),
    ],
)
def test_refusals(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        arm_passes.verify(
            nn.Tanh(), (torch.randn(2, 4),), output=tmp_path / "net.pte", **{"target": U85, **options}
        )
    assert not list(tmp_path.iterdir())


def test_a_model_that_does_not_fit(tmp_path):
    report = arm_passes.verify(
        nn.Conv2d(3, 4, 3),
        (torch.randn(1, 3, 9, 9),),
        target=U85,
        output=tmp_path / "net.pte",
        max_scratch=64,
        calibration="example",
    )
    assert "does not fit" in report.faults[0].message and not list(tmp_path.iterdir())


_PICKING = """
#include <executorch/extension/data_loader/file_data_loader.h>
#include <executorch/runtime/platform/runtime.h>
#include <cstdio>
#include "pick.h"

int main(int, char** argv) {
  executorch::runtime::runtime_init();
  auto loader = executorch::extension::FileDataLoader::from(argv[1]);
  auto program = executorch::runtime::Program::load(&loader.get());
  const int32_t two[] = {2}, three[] = {3}, five[] = {5};
  const arm_passes::Sizes cases[][2] = {{two, three}, {two, five}, {three, five}};
  for (const auto& inputs : cases) {
    const char* name = arm_passes::pick(program.get(), {inputs, 2});
    std::puts(name ? name : "none");
  }
  std::puts(arm_passes::pick(program.get(), {cases[0], 1}) ? "too few" : "none");
}
"""

if RELEASE >= (1, 6):  # Earlier wheels hold no runtime library.

    def test_the_cpp_pick_compares_every_input(tmp_path):
        class Two(nn.Module):
            def forward(self, x, gain, y):
                return x * gain, y

        programs = {
            f"with_{n}": torch.export.export(Two(), (torch.ones(2), 3, torch.ones(n))) for n in (3, 5)
        }
        (tmp_path / "net.pte").write_bytes(to_edge(programs).to_executorch().buffer)
        (tmp_path / "main.cpp").write_text(_PICKING)
        root = Path(next(each for each in executorch.__path__ if Path(each, "include").exists()))
        includes = (
            root / "include",
            root / "include/executorch/runtime/core/portable_type/c10",
            Path(buckets.__file__).parent,
        )
        flags = ["-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS", *(f"-I{each}" for each in includes)]
        libraries = [f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-lexecutorch"]
        subprocess.run(["c++", *flags, "main.cpp", *libraries, "-o", "pick"], cwd=tmp_path, check=True)
        printed = subprocess.run(
            [tmp_path / "pick", tmp_path / "net.pte"], capture_output=True, text=True, check=True
        )
        assert printed.stdout.split() == ["with_3", "with_5", "none", "none"]
