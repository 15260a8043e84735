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
    """One observation. A reset is neither `moving` nor `still`."""

    env: GymEnvironment  # still at this observation, until the next is asked for
    frame: Array
    screens: tuple[Array, ...]  # Atari's last two emulator frames, RGB (3, H, W); else empty
    moving: bool
    still: bool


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
        earlier_edges: Any = None
        for info in play(env, steps + 1, seed):
            first = info["first"]
            if is_atari:
                seen = (screens[-1],) * 2 if first else tuple(screens)
                pair = tuple(screen.transpose(2, 0, 1) for screen in seen)
                edges = edge_map(pair)
                still = not first and all(
                    (a == b).all() for a, b in zip(seen, earlier, strict=True)
                )
                moving = not first and moved(edges, earlier_edges)
                earlier, earlier_edges = seen, edges
            else:
                pair = ()
                still = not first and data_equivalence(info["raw_obs"], earlier, exact=True)
                moving = not first and not still
                earlier = info["raw_obs"]
            yield SurveyStep(env, info["gym_obs"], pair, moving, still)
