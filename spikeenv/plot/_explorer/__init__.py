"""The notebook explorer. Only its widgets need the notebooks extra, so they load last."""

import inspect
from collections.abc import Sequence
from typing import Any

from spikeenv._core.aliases import Env
from spikeenv._core.arguments import is_list, whole_number
from spikeenv._core.extras import optional
from spikeenv._recording.dataset import Recording
from spikeenv.encoders import Encoder
from spikeenv.plot._animation import MOST_STEPS
from spikeenv.plot._explorer.sources import source_for


def explorer(
    env: str | Env | Recording = "ALE/Breakout-v5",
    encoder: Encoder | Sequence[Encoder] | None = None,
    *,
    steps: int = 200,
    seed: int = 0,
) -> Any:
    """A panel in which to pick neurons on a frame, play their spikes, and compare two encoders.

    Make it the last value of a notebook's cell.

    Args:
        env: An id, an env with or without spikes, or a `Recording`. An env is reset and played at
            random, again as the controls need it, and never closed.
        encoder: The one to start on, which may be your own, or a list of two to put side by side.
            By default it is the env's or the recording's, or else `PoissonEncoder(50)`.
        steps: How many steps to play or read.
        seed: For the game, the actions and the spikes.
    """
    for package in ("ipywidgets", "anywidget"):
        optional(package)
    from spikeenv.plot._explorer.panel import Explorer

    encoders: Any = list(encoder) if is_list(encoder) else [] if encoder is None else [encoder]
    if len(encoders) > 2 or not all(isinstance(one, Encoder) for one in encoders):
        raise TypeError(
            "encoder must be an Encoder such as PoissonEncoder(50), or a list of two, got "
            f"{encoder!r}. spikeenv.compare takes any number."
        )
    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed)
    if steps > MOST_STEPS:
        raise ValueError(f"steps must be at most {MOST_STEPS}, since all are kept; got {steps}.")
    caller: Any = inspect.currentframe()
    # What the notebook calls them. Its numbered outputs begin with an underscore.
    named = [(held, name) for name, held in caller.f_back.f_globals.items() if name[0] != "_"]
    variables = [(held, name) for held, name in named if any(held is v for v in (env, *encoders))]
    return Explorer(source_for(env, steps, seed), encoders, variables)
