"""The spikes of a frame and a key are a stored format: nothing here may ever be updated."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from spikeenv import encoders as e
from tests.encoders.samples import ALL, KEYS, awkward_frames, digest

ROOT = Path(__file__).parents[2]
PINNED = {
    "null": "2e8af3cd719ab188",
    "repeat": "95232458687049f3",
    "bernoulli": "2890a767eb284953",
    "poisson": "8b8d302f9a12b254",
    "refractory": "80225d5aab738dde",
    "regular": "3ac9db95c8a90ae1",
    "latency": "aef348a496fed1c8",
    "log latency": "981adb8eb6989d7e",
    "rank order": "24709140bbefe7e9",
    "phase": "b6b73cb3928e2b0c",
    "burst": "3434f85d6707170c",
    "lif": "7dcf170bea2d284a",
}


@pytest.mark.parametrize("name", ALL)
def test_pinned_spikes(name):
    assert digest(ALL[name].encode(awkward_frames(), KEYS)) == PINNED[name]


def test_the_documented_stream_is_the_one_in_use():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/encoders.md").read_text("utf-8"), re.S
    )
    page = {}
    exec(next(block for block in blocks if "def draw(" in block), page)
    numbers = (e.uniform(KEYS, range(70_000, 70_003), 5) * 2**24).tolist()
    expected = [
        [[page["draw"](k, 70_000 + t, n) for n in range(5)] for t in range(3)] for k in KEYS
    ]
    assert numbers == expected


def run(code, folder, **variables):
    """What `code` prints in a new process that starts in `folder`."""
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=inherited | variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


def test_the_same_spikes_on_a_plain_processor_with_nowhere_to_cache(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "spikeenv", tmp_path / "spikeenv", ignore=ignored)
    shutil.copy(Path(__file__).with_name("samples.py"), tmp_path)
    # A file in the way stops even root, whom permissions would not.
    blocked = tmp_path / "spikeenv/encoders/__pycache__"
    blocked.touch()
    code = """
from samples import *
from spikeenv.encoders import _cpu
print(_cpu.KERNELS["random"].stats.cache_path)
for encoder in ALL.values():
    print(digest(encoder.encode(awkward_frames(), KEYS)))
"""
    homes = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    printed = run(code, tmp_path, NUMBA_CPU_NAME="generic", **homes)
    assert printed == ["None", *PINNED.values()]


def test_a_new_process_loads_the_kernel_from_the_cache_and_needs_no_gymnasium():
    code = """
import sys
from spikeenv.encoders import PoissonEncoder, _cpu
PoissonEncoder(5)([0.5])
print(len(_cpu.KERNELS["random"].stats.cache_misses), "gymnasium" in sys.modules)
"""
    # The first process may have to compile.
    assert ["0", "False"] in (run(code, ROOT) for _ in range(2))
