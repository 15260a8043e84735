"""The Triton kernel without a card: run by Triton's interpreter, and compiled for sm_90."""

import os
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import torch

from spikeenv.encoders._law import Rule
from tests.encoders.samples import DTYPES, KEYS, SPIKING, awkward_frames, by_reference

triton = pytest.importorskip("triton")

# The interpreter is slow, so only the short stretch runs on several frames and blocks.
FRAMES = {"one block": awkward_frames(340).reshape(1, -1), "six blocks": awkward_frames()}
CASES = [
    (name, *case)
    for name in SPIKING
    for case in [
        ("one block", range(20), torch.float32, False),
        ("one block", range(7, 12), torch.float32, False),
    ]
]
CASES += [
    (name, "six blocks", range(1, 3), torch.float32, name == "lif") for name in ("poisson", "lif")
]
CASES += [("regular", "one block", range(3), dtype, False) for dtype in DTYPES[1:]]


def interpret(path):
    """Saves the kernel's spikes for all cases. Triton must be imported as an interpreter."""
    from spikeenv.encoders import _triton

    spikes = []
    for name, size, steps, dtype, time_first in CASES:
        frames, options = FRAMES[size], {"steps": steps, "dtype": dtype, "time_first": time_first}
        spikes.append(
            by_reference(SPIKING[name], frames, KEYS[-len(frames) :], fill=_triton.write, **options)
        )
    torch.save(spikes, path)


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    path = tmp_path_factory.mktemp("triton") / "spikes.pt"
    code = "import sys, tests.encoders.test_triton as t; t.interpret(sys.argv[1])"
    subprocess.run(
        [sys.executable, "-c", code, path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        check=True,
    )
    return dict(zip(CASES, torch.load(path), strict=True))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_interpreted_kernel_equals_the_cpu(case, interpreted):
    name, size, steps, dtype, time_first = case
    frames, options = FRAMES[size], {"start": steps.start, "stop": steps.stop}
    expected = SPIKING[name].encode(frames, KEYS[-len(frames) :], time_first=time_first, **options)
    torch.testing.assert_close(interpreted[case], expected.to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("rule", "element"),
    [(rule, "fp32") for rule in typing.get_args(Rule)]
    + [("random", element) for element in ("fp64", "fp16", "bf16", "u8")],
)
def test_the_kernel_compiles_for_sm_90(rule, element, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from spikeenv.encoders._triton import BLOCK, spike_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"RULE": rule, "BLOCK": BLOCK}
    if element == "u8":  # a launch makes constants of sizes that are 1
        constants |= {"neurons": 1, "frame_stride": 1, "step_stride": 1}
    signature = dict.fromkeys(spike_kernel.arg_names, "i32")
    signature |= {"values": "*fp32", "keys": "*i64", "out": f"*{element}", "input_scale": "fp32"}
    signature |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(spike_kernel, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": False})
    assert compiled.asm["cubin"]
    ptx = compiled.asm["ptx"]
    assert ".target sm_90" in ptx
    # Any of these would round otherwise than the CPU does, which the interpreter cannot show.
    assert not [word for word in ("fma.", ".ftz", ".approx") if word in ptx]
