"""The few lines of Python that make what the explorer shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv.plot._animation import MOST_STEPS
from spikeenv.plot._explorer.scene import CHARTS, RASTER, Response, Scene
from spikeenv.plot._explorer.sources import FIT, OWN, TUNED, RecordingSource, Source, SpikingSource
from spikeenv.plot._explorer.spelling import Spelling, Variables

_LONGEST_LINE = 100
_OTHER_PLAY = "# This env does not replay from a seed, so its spikes will differ from the picture."
_OTHER_DRAWS = "# An encoder draws without its key, so its spikes will differ from the picture."


def code_for(scene: Scene, variables: Variables, originals: Sequence[Any]) -> str:
    """Code that makes each encoder's spikes, draws their chart, and plays the first one's.

    `originals` are the encoders as they were before the controls changed their settings.
    """
    source = scene.source
    owner = next((name for held, name in variables if held is source.given), None)
    if isinstance(source, RecordingSource) and isinstance(source.encoder, PartEncoders):
        owner = _opened(source)
    if owner and source.encoder:
        variables = [*variables, (source.encoder, f"{owner}.codec.encoder")]
    spelling, suffixes = Spelling(variables), ["_a", "_b"] if len(scene.responses) == 2 else [""]
    is_own = scene.choice == OWN and not (scene.carry or source.carry)
    encoders = {}
    for suffix, response, original in zip(suffixes, scene.responses, originals, strict=False):
        encoder = response.encoder if is_own else response.trial.options["encoder"]
        encoders[f"spikes{suffix}"] = spelling.of(encoder, f"encoder{suffix}", original)
    lines = [] if source.repeats else [_OTHER_PLAY]
    lines += [] if all(response.repeats for response in scene.responses) else [_OTHER_DRAWS]
    if isinstance(source, RecordingSource):
        lines += _from_recording(scene, source, spelling, encoders)
    elif is_own:
        lines += _from_own_env(scene, spelling, encoders)
    else:
        lines += _from_new_envs(scene, spelling, encoders)
    each = list(zip(encoders, scene.responses, strict=True))
    lines += [_chart(scene, spikes, response) for spikes, response in each]
    spikes, response = each[0]
    if response.encoder.steps <= MOST_STEPS:
        lines.append(f'plot.window({spikes}, "BT", dt={response.encoder.dt:g})')
    preamble = sorted(spelling.preamble, key=lambda line: ("if#".index(line[0]), line))
    return "\n".join([*preamble, "", *lines])


def _from_new_envs(scene: Scene, spelling: Spelling, encoders: dict[str, str]) -> list[str]:
    source, lines = scene.source, []
    is_id = isinstance(source.given, str)
    env = "env" if is_id else "spiking_env"  # the user's own may well be called env
    base = repr(source.given) if is_id else _plain_env(source, spelling)
    options = {name: spelling.of(value, name) for name, value in source.options.items()}
    is_analog = any(response.encoder.analog for response in scene.responses)
    if scene.choice == FIT:
        options["preprocess"] = f"spikeenv.fit_stages({base}, seed={source.seed})"
    elif scene.choice != TUNED or source.preprocess(TUNED) == "auto" or is_analog:
        # Only an env that spikes gets the tuned input by default.
        options["preprocess"] = spelling.of(source.preprocess(scene.choice), "preprocess")
    chosen = {"temporal": scene.clip.temporal, "carry": scene.carry}
    options |= {name: spelling.of(value, name) for name, value in chosen.items() if value}
    for spikes, encoder in encoders.items():
        arguments = [base, encoder, *(f"{name}={text}" for name, text in options.items())]
        call = f"{env} = spikeenv.GymEnvironment({', '.join(arguments)})"
        if len(call) > _LONGEST_LINE:
            each = "".join(f"    {argument},\n" for argument in arguments)
            call = f"{env} = spikeenv.GymEnvironment(\n{each})"
        lines += [call, *_play(scene, env, f"{spikes}, *_, info")]
    return lines


def _plain_env(source: Source, spelling: Spelling) -> str:
    if not isinstance(source, SpikingSource):
        return spelling.variable(source.given, "env")
    if source.time_limits is None:
        spelling.preamble.add("# First set wrapped_env to the env that yours was made from.")
        return "wrapped_env"
    base = spelling.variable(source.given, "env") + ".unwrapped"
    for limit in source.time_limits:
        spelling.preamble.add("from gymnasium.wrappers import TimeLimit")
        base = f"TimeLimit({base}, {limit})"
    return base


def _from_own_env(scene: Scene, spelling: Spelling, encoders: dict[str, str]) -> list[str]:
    env, stage = spelling.variable(scene.source.given, "env"), scene.clip.temporal
    reset, *loop = _play(scene, env, "*_, info")
    frames = f'info["{"delta_obs" if stage else "gym_obs"}"][None]'
    if stage and stage is not scene.source.temporal:
        loop = ["infos = [info]", *loop, "    infos.append(info)"]
        loop.append(f"stage = {spelling.of(scene.clip.temporal, 'temporal')}")
        frames = 'stage([i["gym_obs"] for i in infos], first=[i["first"] for i in infos])[-1:]'
    return [reset, *loop, *_encoded(scene, frames, '[info["spike_key"]]', encoders)]


def _from_recording(
    scene: Scene, source: RecordingSource, spelling: Spelling, encoders: dict[str, str]
) -> list[str]:
    recording = _opened(source)
    if source.hides_input:
        return [f'{s} = {recording}[{source.start + scene.step}]["spikes"][None]' for s in encoders]
    stretch = f"{source.start}, {source.start + scene.step + 1}"
    lines = [f"data = {recording}.read({stretch})"]
    frames = 'data["frames"]'
    if scene.clip.temporal:
        lines.append(f"stage = {spelling.of(scene.clip.temporal, 'temporal')}")
        frames = f'stage({frames}, first=data["first"])'
    return lines + _encoded(scene, f"{frames}[-1:]", 'data["keys"][-1:]', encoders)


def _opened(source: RecordingSource) -> str:
    return f"spikeenv.Recording({str(source.given.path)!r})"


def _play(scene: Scene, env: str, targets: str) -> list[str]:
    """Play up to the scene's step, and assign what `env` gives to `targets`."""
    move = f"{env}.step({env}.action_space.sample())"
    if resets := np.flatnonzero(scene.clip.first[1 : scene.step + 1]).tolist():
        move = f"{env}.reset() if step in {resets} else {move}"
    reset = f"{targets} = {env}.reset(seed={scene.source.seed})"
    return [reset, f"for step in range({scene.step}):", f"    {targets} = {move}"]


def _encoded(scene: Scene, frames: str, keys: str, encoders: dict[str, str]) -> list[str]:
    gain = scene.responses[0].trial.codec.max_prob
    lines = [f"{spikes} = {encoder}.encode(frames, keys)" for spikes, encoder in encoders.items()]
    frames += "" if gain == 1 else f" * {gain!r}"
    return [f"frames = {frames}", f"keys = {keys}", *lines]


def _chart(scene: Scene, spikes: str, response: Response) -> str:
    rest = f'"BT", dt={response.encoder.dt:g}'
    if scene.chart == RASTER:
        return f"plot.raster({spikes}, {rest}, region={scene.region})"
    if scene.region:
        ends = zip(scene.region[::2], scene.region[1::2], strict=True)
        spikes += f"[..., {', '.join(f'{start}:{stop}' for start, stop in ends)}]"
    return f"plot.{CHARTS[scene.chart].__name__}({spikes} != 0, {rest})"
