"""Plays an env at random and says, for each observation, whether anything moved."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium.utils.env_checker import data_equivalence

from spikeenv._core.aliases import Array
from spikeenv._envs.rollout import play
from spikeenv._envs.single import GymEnvironment
from spikeenv._inspect.motion import edge_map, moved
from spikeenv._wrappers.ids import make_env


@dataclass(frozen=True)
class SurveyStep:
    """One observation. A reset is not `moving`."""

    env: GymEnvironment  # still at this observation, until the next is asked for
    frame: Array
    first: bool
    screens: tuple[Array, ...]  # Atari's last two emulator frames, RGB (3, H, W); else empty
    moving: bool


def survey(
    env_id: str, steps: int, seed: int = 0, preprocess: Any = "auto"
) -> Iterator[SurveyStep]:
    """The first observation and `steps` more, over as many episodes as that takes.

    On Atari, motion is judged from the screens' edges. Elsewhere it is any change of observation.
    """
    screens: deque[Array] = deque(maxlen=2)
    base = make_env(env_id, None, {})
    is_atari = hasattr(base.unwrapped, "ale")
    watching: dict[str, Any] = {"on_frame": screens.append} if is_atari else {"keep_raw": True}
    with base, GymEnvironment(base, preprocess=preprocess, **watching) as env:
        earlier: Any = None
        for info in play(env, steps + 1, seed):
            first = info["first"]
            shown = [*screens][-1:] * 2 if first else screens
            pair = tuple(screen.transpose(2, 0, 1) for screen in shown)
            now = edge_map(pair) if is_atari else info["raw_obs"]
            if is_atari:
                moving = not first and moved(now, earlier)
            else:
                moving = not first and not data_equivalence(now, earlier, exact=True)
            yield SurveyStep(env, info["gym_obs"], first, pair, moving)
            earlier = now
