"""`spikeenv.compare`."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from spikeenv._analysis.compare.measure import measure
from spikeenv._analysis.compare.sources import Sample, Source, open_sources
from spikeenv._analysis.compare.table import Comparison
from spikeenv._analysis.probe import FEWEST_EPISODES
from spikeenv._core.describe import describe
from spikeenv._envs.policies import Policy, checked_policy
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder
from spikeenv.encoders._arguments import flag, real_number, whole_number
from spikeenv.encoders._callable import as_encoder

DEFAULT_TIME, DEFAULT_STEPS = 32, 1200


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
            built-in spiking encoder with `time=32`.
        pipelines: Preprocessing choices to compare as well, on the same games: a list of presets,
            or a dict from names to what `preprocess` takes or to a dict of env options.
        steps: The steps to play for each seed, a frame each, or at most to draw from those given.
        seeds: How many, counting from 0, or a list of them. Each has its own frames and keys.
        labels: What the linear probe reads. With an env, a function from `(env, info)` to numbers
            or a dict of them. With stored frames, `(N,)`, `(N, K)` or a dict of those. NaN marks a
            frame with no label. None takes those built in for Pong and Breakout; False, none.
        episode_ids: With an array of frames and labels, the episode of each frame, `(N,)`.
        policy: With an env that gives spikes, a function from them to an action, which also gets
            `info` if it has a parameter of that name. None plays at random.
        drop: The chance that a spike is lost, for the `_dropped` columns.
        jitter: The deviation in ms by which spikes move, for the `_jittered` columns.
        progress: Show a progress bar.
        options: With an id or a plain env, those of `GymEnvironment` that make frames, such as
            `preprocess`, `history_length`, `temporal` and `episode`. Arrays take the first three.
    """
    steps, seed_list = whole_number("steps", steps, 1), _seeds(seeds)
    drop = real_number("drop", drop, minimum=0, maximum=1)
    jitter, progress = real_number("jitter", jitter, minimum=0), flag("progress", progress)
    policy, candidates, runs = checked_policy(policy), _by_name(encoders), []
    with ExitStack() as stack:
        sources = open_sources(
            stack, env_or_frames, pipelines, options, policy, labels, episode_ids
        )
        ready = {name: _ready(candidates, name, source) for name, source in sources.items()}
        total = len(sources) * len(seed_list) * len(candidates)
        bar = stack.enter_context(tqdm(total=total, unit="run", leave=False, disable=not progress))
        for pipeline, source in sources.items():
            for seed in seed_list:
                sample = _fit_to_probe(source.sample(steps, seed), asked=labels is not None)
                span = source.bounds[1] - source.bounds[0]
                span = span if math.isfinite(span) else float(np.ptp(sample.frames))
                for name, encoder in ready[pipeline].items():
                    figures = measure(encoder, sample, seed, span or 1, drop, jitter)
                    runs.append({"pipeline": pipeline, "encoder": name, "seed": seed, **figures})
                    bar.update()
    settings = {
        "source": source.name,
        "steps": len(sample.frames),
        "seeds": seed_list,
        "drop": drop,
        "jitter": jitter,
        "encoders": {name: describe(encoder) for name, encoder in candidates.items()},
    }
    return Comparison(runs, settings)


def _fit_to_probe(sample: Sample, asked: bool) -> Sample:
    """`sample`, without its labels if they are too few to probe and nobody asked for them."""
    if not sample.labels or sample.labelled_episodes >= FEWEST_EPISODES:
        return sample
    reason = (
        f"The probe needs labels in {FEWEST_EPISODES} or more episodes, but these frames have them "
        f"in {sample.labelled_episodes}. Give more steps or more episodes"
    )
    if asked:
        raise ValueError(f"{reason}.")
    warnings.warn(f"{reason}; the probe is left out.", stacklevel=3)
    return replace(sample, labels={})


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return list(range(whole_number("seeds", seeds, 1)))
    listed = [whole_number("Each of seeds", seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must list one or more seeds, each once, got {listed}.")
    return listed


def _by_name(encoders: Any) -> dict[str, Any]:
    if encoders is None:
        return default_encoders(DEFAULT_TIME)
    if isinstance(encoders, Mapping):
        names, listed = [str(name) for name in encoders], list(encoders.values())
    else:
        several = isinstance(encoders, Iterable) and not (
            isinstance(encoders, str) or callable(encoders)
        )
        listed = list(encoders) if several else [encoders]
        names = [_name(encoder, listed) for encoder in listed]
    if not listed:
        raise ValueError("encoders is empty. Give one or more, or None for the built-in ones.")
    seen: Counter[str] = Counter()
    named = {}
    for name, encoder in zip(names, listed, strict=True):
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = encoder
    return named


def default_encoders(time: float) -> dict[str, Encoder]:
    """The built-in encoders that spike."""
    family = {name: kind(time) for name, kind in ENCODERS_BY_NAME.items()}
    return {name: encoder for name, encoder in family.items() if not encoder.analog}


def _name(encoder: Any, among: list[Any]) -> str:
    """The class's short name, with the settings in which it differs from others of its class."""
    kind = type(encoder)
    if not isinstance(encoder, Encoder):
        return "Null" if encoder is None else str(getattr(encoder, "__name__", kind.__name__))
    mine, others = describe(encoder), [describe(other) for other in among if type(other) is kind]
    settings = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in mine.items()
        if any(other[key] != value for other in others)
    ]
    return " ".join([kind.__name__.removesuffix("Encoder") or kind.__name__, *settings])


def _ready(candidates: Mapping[str, Any], pipeline: str, source: Source) -> dict[str, Encoder]:
    """The candidates as encoders, refused now if they could not take the source's frames."""
    encoders = {name: as_encoder(given, source.shape) for name, given in candidates.items()}
    low, high = source.bounds
    for name, encoder in encoders.items():
        if not encoder.any_range and (low < 0 or high > 1):
            whose = f"those of {pipeline!r}" if pipeline else "these"
            raise ValueError(
                f"{name} needs frames in [0, 1], but {whose} lie in [{low:g}, {high:g}]. End the "
                "preprocess list with spikeenv.preprocess.Rescale, or divide 8-bit frames by 255."
            )
    return encoders
