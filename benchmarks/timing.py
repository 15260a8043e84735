"""Interleaved timing and the rows that every benchmark reports."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


def interleaved(
    work: Mapping[str, Callable[[], object]],
    rounds: int = 15,
    burst_seconds: float = 0.03,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median seconds a call for each piece of work, timed in alternating bursts.

    Alternating spreads a noisy machine's slow spells evenly over the contestants.
    """
    calls = {}
    for name, call in work.items():
        call()  # compiles, and fills caches
        calls[name] = max(1, round(burst_seconds / _seconds_a_call(call, 3, clock)))
    samples: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, call in work.items():
            samples[name].append(_seconds_a_call(call, calls[name], clock))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _seconds_a_call(call: Callable[[], object], calls: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(calls):
        call()
    return (clock() - start) / calls


def duration(seconds: float) -> str:
    """Seconds in the unit that reads best."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


@dataclass(frozen=True)
class Figure:
    """One measured ratio and its target, if it has one."""

    work: str
    ratio: float
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def row(self) -> str:
        """A Markdown table row: work, ratio, target, verdict, detail."""
        target = verdict = ""
        if self.at_least is not None:
            target, verdict = f"≥ {self.at_least:g}", _verdict(self.ratio >= self.at_least)
        elif self.at_most is not None:
            target, verdict = f"≤ {self.at_most:g}", _verdict(self.ratio <= self.at_most)
        return f"| {self.work} | {self.ratio:.3g} | {target} | {verdict} | {self.detail} |"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
