"""The public description of when episodes begin and end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from spikeenv._core.arguments import flag, is_list, one_of, set_fields, whole_number
from spikeenv._core.describe import ADDED_LATER


@dataclass(frozen=True)
class EpisodeRules:
    """Changes to how a game is played. The defaults change nothing.

    Args:
        noop_max: Play 0 to this many no-op steps at the start of a game, if it has NOOP. These are
            steps, not emulator frames, so 7 is about DQN's 30 frames.
        life_loss: "ignore"; "continue": a lost life terminates the episode and the next unseeded
            reset carries on with the same game; "restart": the next reset starts a new game.
        fire: Press FIRE after a reset and after a lost life, in games that have it.
        unstick_after: After this many equal actions in a row, play FIRE once instead.
        actions: The actions to offer, by meaning, such as `("NOOP", "LEFT", "RIGHT")`.
        frameskip: Emulator frames a step. It replaces the id's own skip.
        max_pool: Under `frameskip` outside Atari, observe the maximum of the last two frames.

    >>> rules = EpisodeRules(noop_max=7, fire=True, actions=["LEFT", "RIGHT"])
    >>> spikeenv.GymEnvironment("ALE/Breakout-v5", episode=rules).action_meanings
    ('LEFT', 'RIGHT')
    """

    noop_max: int = 0
    life_loss: str = "ignore"
    fire: bool = False
    unstick_after: int | None = None
    actions: Sequence[str] | None = None
    frameskip: int | None = None
    max_pool: bool = field(default=False, metadata=ADDED_LATER)

    def __post_init__(self) -> None:
        one_of("life_loss", self.life_loss, ("ignore", "continue", "restart"))
        noop_max = whole_number("noop_max", self.noop_max)
        set_fields(self, noop_max=noop_max, fire=flag("fire", self.fire))
        for name in ("unstick_after", "frameskip"):
            if (value := getattr(self, name)) is not None:
                set_fields(self, **{name: whole_number(name, value, 1)})
        set_fields(self, max_pool=flag("max_pool", self.max_pool))
        if self.max_pool and (self.frameskip or 1) < 2:
            raise ValueError(
                "max_pool joins the last two frames of a skip. Give frameskip=2 or more."
            )
        if self.actions is not None:
            set_fields(self, actions=_meanings(self.actions))


def _meanings(actions: Sequence[str]) -> tuple[str, ...]:
    # A set has no order, and the order is what numbers the actions.
    if not is_list(actions) or not all(isinstance(a, str) for a in actions):
        raise TypeError(
            f"actions must be a list of meanings, such as ['NOOP', 'LEFT'], got {actions!r}."
        )
    meanings = tuple(str(action).upper() for action in actions)
    if not meanings or len(set(meanings)) < len(meanings):
        raise ValueError(f"actions must name one or more actions, each once, got {actions!r}.")
    return meanings
