"""`spikeenv.compare`."""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from spikeenv._compare.arguments import budget_list, by_name, encoder_name, noise_levels, seed_list
from spikeenv._compare.encoders.budget import Spending
from spikeenv._compare.encoders.measure import measure
from spikeenv._compare.encoders.sample import Sample, Source
from spikeenv._compare.encoders.sources import open_sources
from spikeenv._compare.encoders.table import Comparison
from spikeenv._compare.table_text import printable
from spikeenv._core.arguments import flag, whole_number
from spikeenv._core.describe import describe
from spikeenv._core.progress import progress_bar
from spikeenv._core.spaces import value_range
from spikeenv._envs.policies import Policy, checked_policy
from spikeenv._measure.probe import FEWEST_EPISODES
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv._spikes.windows import neurons_of, refuse_short_window
from spikeenv.encoders import Encoder
from spikeenv.encoders._callable import as_encoder

DEFAULT_TIME, DEFAULT_STEPS = 32, 1200
_CARRIED = ("Poisson", "Bernoulli", "Regular", "LIF")


def compare(
    env_or_frames: Any,
    encoders: Any = None,
    *,
    pipelines: Any = None,
    steps: int = DEFAULT_STEPS,
    seeds: int | Iterable[int] = 3,
    labels: Any = None,
    episode_ids: Any = None,
    policy: Policy | None = None,
    budget: float | Iterable[float] | None = None,
    drop: float = 0.2,
    jitter: float = 2.0,
    progress: bool = False,
    **options: Any,
) -> Comparison:
    """Run every encoder on the same frames, and tabulate what each costs and what it keeps.

    Args:
        env_or_frames: An id or an env, which is reset and played; a `Recording`; or an array:
            frames `(N, C, H, W)` or `(N, L)`, a video `(N, H, W, 3)` or one signal `(N,)`.
        encoders: A list, or a dict by name, of encoders or plain callables. By default, every
            built-in spiking encoder with `time=32`; under `carry`, those that can be carried.
        pipelines: Preprocessing choices to compare as well, on the same games: a list of presets,
            or a dict from names to what `preprocess` takes or to a dict of env options.
        steps: The steps to play for each seed, a frame each, or at most to draw from those given.
        seeds: How many, counting from 0, or a list of them. Each has its own frames and keys.
        labels: What the linear probe reads. With an env, a function from `(env, info)` to numbers
            or a dict of them. With stored frames, `(N,)`, `(N, K)` or a dict of those. NaN marks a
            frame with no label. None takes those built in for Pong and Breakout, or a vector
            env's observation; False, none.
        episode_ids: With an array of frames and labels, the episode of each frame, `(N,)`.
        policy: With an env that gives spikes, a function from them to an action, which also gets
            `info` if it has a parameter of that name. None plays at random.
        budget: A mean number of spikes a frame, or a list of them. Each encoder is set to spend
            that many, and has a row for each.
        drop: The chance that a spike is lost, for the `_dropped` columns.
        jitter: The deviation in ms by which spikes move, for the `_jittered` columns.
        progress: Show a progress bar.
        options: With an id or a plain env, those of `GymEnvironment` that make frames, such as
            `preprocess`, `history_length`, `temporal` and `episode`. Arrays take the first three.
            The default input is the one that a spiking encoder gets. `carry=True` goes with any
            source, and measures neurons that live on through consecutive frames.
    """
    steps, seeds = whole_number("steps", steps, 1), seed_list(seeds)
    (drop, jitter), progress = noise_levels(drop, jitter), flag("progress", progress)
    budgets, policy = budget_list(budget), checked_policy(policy)
    given = {} if encoders is None else by_name("encoders", encoders, encoder_name)
    needs_unit = not given or any(
        isinstance(e, Encoder) and not e.any_range for e in given.values()
    )
    with ExitStack() as stack:
        sources = open_sources(
            stack, env_or_frames, pipelines, options, policy, labels, episode_ids, needs_unit
        )
        carry, runs = any(source.carry for source in sources.values()), []
        candidates = given or default_encoders(DEFAULT_TIME, carry)
        ready = {name: _ready(candidates, name, source) for name, source in sources.items()}
        total = len(sources) * len(seeds) * len(candidates) * (len(budgets) or 1)
        bar = stack.enter_context(progress_bar(total=total, unit="run", disable=not progress))
        for pipeline, source in sources.items():
            samples: Iterable[Sample] = map(partial(source.sample, steps), seeds)
            samples = list(samples) if budgets else samples  # one setting serves all seeds
            entries = _entries(ready[pipeline], samples, budgets)
            for seed, drawn in zip(seeds, samples, strict=True):
                sample = _fit_to_probe(drawn, asked=labels is not None)
                span = source.gain * float(np.ptp(value_range(source.space)))
                span = span if math.isfinite(span) else float(np.ptp(sample.frames))
                for encoder, rows in entries:
                    figures = measure(encoder, sample, seed, span or 1, drop, jitter)
                    runs += [{"pipeline": pipeline, **row, "seed": seed, **figures} for row in rows]
                    bar.update(len(rows))
    settings = {
        "source": source.name,
        "steps": len(sample.frames),
        "seeds": seeds,
        "drop": drop,
        "jitter": jitter,
        "encoders": {name: describe(encoder) for name, encoder in candidates.items()},
        "carry": [name for name, source in sources.items() if source.carry],
        "notes": _notes(sources, sample),
    }
    return Comparison(runs, settings)


def _entries(
    encoders: Mapping[str, Encoder], samples: Iterable[Sample], budgets: list[float]
) -> list[tuple[Encoder, list[dict[str, Any]]]]:
    """Each encoder to measure, and the names of its rows: budgets may share a setting."""
    if not budgets:
        return [(encoder, [{"encoder": name}]) for name, encoder in encoders.items()]
    spending = Spending(list(samples))
    entries: dict[tuple[str, str], tuple[Encoder, list[dict[str, Any]]]] = {}
    for (name, encoder), budget in itertools.product(encoders.items(), budgets):
        tuned, setting, reached = spending.tuned(encoder, budget)
        _, rows = entries.setdefault((name, setting), (tuned, []))
        rows.append({"encoder": name, "budget": budget, "setting": setting, "reached": reached})
    return list(entries.values())


def _notes(sources: Mapping[str, Source], last: Sample) -> dict[str, list[str]]:
    """What a reader must know of some columns."""
    hidden = [
        f"{printable(name or source.name)}: R² is of the changes. Their signal is not at hand."
        for name, source in sources.items()
        if source.hides_signal
    ]
    size = "The probe had {:,} labelled frames on the last seed. Its R² depends on that number."
    return {"r2_input": hidden, "r2": [size.format(last.labelled.sum())] if last.labels else []}


def _fit_to_probe(sample: Sample, asked: bool) -> Sample:
    """`sample`, without its labels if they are too few to probe and nobody asked for them."""
    if (
        not sample.labels
        or (count := len(set(sample.episode_ids[sample.labelled]))) >= FEWEST_EPISODES
    ):
        return sample
    reason = (
        f"The probe needs labels in {FEWEST_EPISODES} or more episodes, but these frames have them "
        f"in {count}. Give more steps or more episodes"
    )
    if asked:
        raise ValueError(f"{reason}.")
    warnings.warn(f"{reason}; the probe is left out.", stacklevel=3)
    return sample._replace(labels={})


def default_encoders(time: float, carry: bool = False) -> dict[str, Encoder]:
    """The built-in encoders that spike, or with `carry` those that can be carried."""
    family = {
        name: ENCODERS_BY_NAME[name](time) for name in (_CARRIED if carry else ENCODERS_BY_NAME)
    }
    return {name: encoder for name, encoder in family.items() if not encoder.analog}


def _ready(candidates: Mapping[str, Any], pipeline: str, source: Source) -> dict[str, Encoder]:
    """The candidates as encoders, refused now if they could not take the source's frames."""
    if any(isinstance(given, Mapping) for given in candidates.values()):
        raise ValueError(
            "compare takes no dict of encoders by part. Compare one part at a time, by "
            "preprocess={part: ...}, or use compare_agents."
        )
    encoders = {name: as_encoder(given, source.space.shape) for name, given in candidates.items()}
    low, high = (source.gain * end for end in value_range(source.space))
    for name, encoder in encoders.items():
        if not encoder.any_range and (low < 0 or high > 1):
            whose = f"those of {pipeline!r}" if pipeline else "these"
            raise ValueError(
                f"{name} needs frames in [0, 1], but {whose} lie in [{low:g}, {high:g}]. End the "
                "preprocess list with spikeenv.preprocess.Rescale, or divide 8-bit frames by 255."
            )
        if source.carry:
            neurons_of(encoder, 1)  # refuses a code that cannot be carried
        else:
            refuse_short_window(encoder, source.space, source.gain)
    return encoders
