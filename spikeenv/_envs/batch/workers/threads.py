"""The thread pools of OpenMP, torch and OpenCV, around the start of a worker. Imports no torch.

A fork copies a pool's records but not its threads, so a child that used it would wait for ever.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_OMP_PAUSE_SOFT = 1


def end_idle_threads() -> None:
    """Before a fork. The pools keep their sizes, and start new threads when they are next used."""
    for runtime in _gnu_openmp_runtimes():
        if hasattr(runtime, "omp_pause_resource_all"):  # since GCC 9
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)
    if sys.platform == "linux" and (cv2 := sys.modules.get("cv2")) is not None:
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        cv2.setNumThreads(threads)


def use_one_thread() -> None:
    """In a worker, since the workers together already fill the cores."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for libraries that are loaded later
    for runtime in _gnu_openmp_runtimes():
        runtime.omp_set_num_threads(1)
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)
    if (cv2 := sys.modules.get("cv2")) is not None:
        cv2.setNumThreads(0)


def _gnu_openmp_runtimes() -> list[ctypes.CDLL]:
    """Those that are loaded; many wheels bring their own. LLVM's and Intel's survive a fork."""
    runtimes = []
    with suppress(OSError):  # only Linux has this file
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        for path in set(re.findall(r" (/.*/libgomp[^/\s]*)$", maps, re.MULTILINE)):
            runtimes.append(ctypes.CDLL(path, os.RTLD_NOLOAD))
    return runtimes
