"""The explorer's redraws, against the same views of one encoder as a Matplotlib figure."""

import io
import itertools
import time
from collections.abc import Iterator
from functools import partial

from matplotlib import figure

import spikeenv
from benchmarks.timing import Figure, duration, interleaved
from spikeenv import plot
from spikeenv.encoders import LatencyEncoder, PoissonEncoder

GAME, ENCODER = "ALE/Breakout-v5", PoissonEncoder(50)


def with_matplotlib(info):
    spikes = ENCODER.encode(info["delta_obs"][None], [info["spike_key"]])
    page = figure.Figure(figsize=(10, 5), dpi=100)
    above, below = page.subplots(2, 3)
    images = info["raw_obs"], info["delta_obs"][0], ENCODER.decode(spikes)[0, 0]
    for ax, image in zip(above, images, strict=True):
        ax.imshow(image)
        ax.set(xticks=[], yticks=[])
    charts = plot.raster, plot.population_rate, plot.interval_histogram
    for ax, draw in zip(below, charts, strict=True):
        draw(spikes, "BT", ax=ax)
    page.savefig(io.BytesIO())


def moving(control, values):
    """A call that gives `control` its next value."""
    values = itertools.cycle(values)
    return lambda: setattr(control, "value", next(values))


def figures() -> Iterator[Figure]:
    with spikeenv.GymEnvironment(GAME, keep_raw=True) as env:
        _, info = env.reset(seed=0)
    one, two = plot.explorer(GAME, ENCODER), plot.explorer(GAME, [ENCODER, LatencyEncoder(50)])
    redraws = {
        "Another step": moving(one._step, range(200)),
        "Another time step": moving(one._tick, range(1, 50)),
        "Another step, with two encoders": moving(two._step, range(200)),
    }
    measured = moving(one._encoders[0].shown.controls["max_rate"], ["101", "102"])
    work = {**redraws, "measured": measured, "usual": partial(with_matplotlib, info)}
    seconds = interleaved(work, rounds=9, clock=time.process_time)

    def row(words, name, target=None):
        detail = f"{duration(seconds[name])} against {duration(seconds['usual'])} of CPU time"
        ratio = seconds[name] / seconds["usual"]
        return Figure(f"{words}, over a Matplotlib figure", ratio, detail, at_most=target)

    yield from (row(name, name, 1) for name in redraws)
    yield row("Another setting, until its R² and findings have come too", "measured")
