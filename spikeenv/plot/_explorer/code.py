"""The few lines of Python that make what the explorer shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeenv.encoders._callable import CallableEncoder
from spikeenv.plot._episode import MOST_STEPS
from spikeenv.plot._explorer.scene import INTERVALS, RASTER, Response, Scene
from spikeenv.plot._explorer.sources import (
    FIT,
    OWN,
    SIGNED_PRESETS,
    RecordingSource,
    SpikingSource,
)
from spikeenv.plot._explorer.spelling import Spelling, Variables, literal
from spikeenv.temporal._chain import Chain

_LONGEST_LINE = 100


def code_for(scene: Scene, variables: Variables, originals: Sequence[Any]) -> str:
    """Code that makes each encoder's spikes, draws their chart, and plays the first one's.

    `originals` are the encoders as they were before the controls changed their settings.
    """
    source, spelling = scene.source, Spelling(variables)
    if isinstance(source, SpikingSource):
        env = spelling.variable(source.given, "env")
        spelling.knows(source.encoder, f"{env}.encoder")
    elif isinstance(source, RecordingSource) and any(v is source.given for v, _ in variables):
        spelling.knows(source.encoder, f"{spelling.variable(source.given, '')}.codec.encoder")
    suffixes = ["_a", "_b"] if len(scene.responses) == 2 else [""]
    encoders = {
        f"spikes{suffix}": spelling.of(response.encoder, f"encoder{suffix}", original)
        for suffix, response, original in zip(suffixes, scene.responses, originals, strict=True)
    }
    if isinstance(source, RecordingSource):
        lines = _from_recording(scene, source, spelling, encoders)
    elif scene.choice == OWN:
        lines = _from_own_env(scene, spelling, encoders)
    else:
        lines = _from_new_env(scene, spelling, encoders)
    if any(isinstance(response.encoder, CallableEncoder) for response in scene.responses):
        lines.append("# A function gets no key: if it draws at random, its spikes will differ.")
    spelling.uses("spikeenv", "plot")
    each = list(zip(encoders, scene.responses, strict=True))
    lines += [_chart(scene, spikes, response) for spikes, response in each]
    spikes, response = each[0]
    if response.encoder.steps <= MOST_STEPS:
        lines.append(f'plot.window({spikes}, "BT"{_dt(response)})')
    return "\n".join([*spelling.preamble(), *lines])


def _from_new_env(scene: Scene, spelling: Spelling, encoders: dict[str, str]) -> list[str]:
    source, ((spikes, encoder), *others) = scene.source, encoders.items()
    is_id = isinstance(source.given, str)
    env = "env" if is_id else "spiking_env"  # the user's own may well be called env
    base = given = str(literal(source.given)) if is_id else spelling.variable(source.given, "env")
    spelling.uses("spikeenv")
    options = {"preprocess": None if scene.choice == "auto" else literal(scene.choice)}
    if scene.choice == FIT:
        options["preprocess"] = f"spikeenv.fit_stages({given}, seed={source.seed})"
    elif scene.choice in SIGNED_PRESETS:
        spelling.uses("spikeenv.preprocess", "Rescale")
        options["preprocess"] = f"[{literal(scene.choice)}, Rescale()]"
    options["temporal"] = _temporal(scene, spelling)
    if isinstance(source, SpikingSource):
        base = f"{given}.unwrapped"
        for limit in source.time_limits or ():
            spelling.uses("gymnasium.wrappers", "TimeLimit")
            base = f"TimeLimit({base}, {limit})"
        rules = source.options.episode
        options["episode"] = spelling.of(rules, "rules") if rules else None
        options["max_prob"] = None if source.max_prob == 1 else repr(source.max_prob)
    arguments = [base, encoder, *(f"{name}={text}" for name, text in options.items() if text)]
    lines = [
        _call(f"{env} = spikeenv.GymEnvironment", arguments),
        f"{spikes}, info = {env}.reset(seed={source.seed})",
        *_loop(scene, env, spikes + ", *_, info = {}"),
    ]
    if others:
        lines += _encoded(scene, 'info["delta_obs"][None]', '[info["spike_key"]]', dict(others))
    return lines


def _from_own_env(scene: Scene, spelling: Spelling, encoders: dict[str, str]) -> list[str]:
    source, keys = scene.source, '[info["spike_key"]]'
    env = spelling.variable(source.given, "env")
    if scene.clip.temporal is None or scene.clip.temporal is source.temporal:
        entry = "delta_obs" if scene.clip.temporal is source.temporal else "gym_obs"
        return [
            f"info = {env}.reset(seed={source.seed})[-1]",
            *_loop(scene, env, "*_, info = {}"),
            *_encoded(scene, f'info["{entry}"][None]', keys, encoders),
        ]
    return [
        f"infos = [{env}.reset(seed={source.seed})[-1]]",
        *_loop(scene, env, "infos.append(({})[-1])"),
        'seen, first = [i["gym_obs"] for i in infos], [i["first"] for i in infos]',
        f"stage, info = {_temporal(scene, spelling)}, infos[-1]",
        *_encoded(scene, "stage(seen, first=first)[-1:]", keys, encoders),
    ]


def _from_recording(
    scene: Scene, source: RecordingSource, spelling: Spelling, encoders: dict[str, str]
) -> list[str]:
    spelling.uses("spikeenv")
    stretch = f"{source.start}, {source.start + scene.step + 1}"
    lines = [f"data = spikeenv.Recording({literal(str(source.given.path))}).read({stretch})"]
    frames = 'data["frames"]'
    if stage := _temporal(scene, spelling):
        lines.append(f"stage = {stage}")
        frames = f'stage({frames}, first=data["first"])'
    return lines + _encoded(scene, f"{frames}[-1:]", 'data["keys"][-1:]', encoders)


def _temporal(scene: Scene, spelling: Spelling) -> str | None:
    stage = scene.clip.temporal
    if isinstance(stage, Chain):  # the user wrote a list
        each = (spelling.of(item, f"temporal_{place}") for place, item in enumerate(stage.stages))
        return f"[{', '.join(each)}]"
    return spelling.of(stage, "temporal") if stage else None


def _loop(scene: Scene, env: str, statement: str) -> list[str]:
    """Play up to the scene's step, with each call of `env` put into `statement`."""
    resets = (np.flatnonzero(scene.clip.first[1 : scene.step + 1]) + 1).tolist()
    move = f"{env}.step({env}.action_space.sample())"
    if not scene.step:
        return []
    if not resets:
        return [f"for _ in range({scene.step}):", "    " + statement.format(move)]
    return [
        f"for step in range(1, {scene.step + 1}):",
        f"    begins_episode = step in {resets}",
        "    " + statement.format(f"{env}.reset() if begins_episode else {move}"),
    ]


def _encoded(scene: Scene, frames: str, keys: str, encoders: dict[str, str]) -> list[str]:
    gain = "" if scene.source.max_prob == 1 else f" * {scene.source.max_prob!r}"
    lines = [f"{spikes} = {encoder}.encode(frames, keys)" for spikes, encoder in encoders.items()]
    return [f"frames, keys = {frames}{gain}, {keys}", *lines]


def _chart(scene: Scene, spikes: str, response: Response) -> str:
    dt = _dt(response)
    if scene.chart == RASTER:
        region = f", region={scene.region}" if scene.region else ""
        return f'plot.raster({spikes}, "BT"{dt}{region})'
    if scene.region:
        ends = zip(scene.region[::2], scene.region[1::2], strict=True)
        spikes += f"[..., {', '.join(f'{start}:{stop}' for start, stop in ends)}]"
    spikes += "" if response.train.dtype == bool else " != 0"
    name = "interval_histogram" if scene.chart == INTERVALS else "population_rate"
    return f'plot.{name}({spikes}, "BT"{dt})'


def _dt(response: Response) -> str:
    return "" if response.encoder.dt == 1 else f", dt={response.encoder.dt!r}"


def _call(function: str, arguments: list[str]) -> str:
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= _LONGEST_LINE:
        return line
    return "\n".join([f"{function}(", *(f"    {argument}," for argument in arguments), ")"])
