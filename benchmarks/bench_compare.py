"""`compare` with its defaults on Pong, against the first release, which had no fitted decoder."""

import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Figure, duration

ROOT, RELEASE, ROUNDS = Path(__file__).parents[1], "223195b", 3
# Two versions of one package need a process each. The first call compiles the kernels.
TIMED = """
import time, spikeenv
spikeenv.compare("ALE/Pong-v5", steps=20, seeds=1, labels=False)
began = time.process_time()
spikeenv.compare("ALE/Pong-v5")
print(time.process_time() - began)
"""


def seconds_in(folder) -> float:
    return float(subprocess.check_output([sys.executable, "-c", TIMED], cwd=folder))


def figures() -> Iterator[Figure]:
    archive = subprocess.check_output(["git", "archive", RELEASE, "spikeenv", "encoders"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as release:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        rounds = [(seconds_in(ROOT), seconds_in(release)) for _ in range(ROUNDS)]
    ours, then = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{duration(ours)} against {duration(then)}"
    yield Figure("`compare` on Pong, over the first release's", ours / then, detail, at_most=1.5)
