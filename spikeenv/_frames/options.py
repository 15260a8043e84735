"""The options that act left of the cut, checked once for all three environment classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, set_fields, whole_number
from spikeenv._core.spaces import float_frames, output_of, within_unit
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.preprocess_argument import checked_items
from spikeenv._frames.presets import Context
from spikeenv._frames.rules import EpisodeRules
from spikeenv._frames.temporal_runner import TemporalRunner
from spikeenv.temporal import DeltaHistory, TemporalStage
from spikeenv.temporal._chain import as_temporal


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    """See GymEnvironment for their meanings."""

    preprocess: Any = "tuned"
    history_length: int | None = None
    delta: int = 1
    temporal: Any = None
    episode: EpisodeRules | None = None
    clip_rewards: bool | None = None
    keep_raw: bool = False
    on_frame: Callable[[Array], object] | None = None
    render_mode: str | None = None
    env_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        set_fields(
            self,
            preprocess=checked_items(self.preprocess),
            temporal=as_temporal(self.temporal),
            keep_raw=flag("keep_raw", self.keep_raw),
        )
        if self.clip_rewards is not None:
            set_fields(self, clip_rewards=flag("clip_rewards", self.clip_rewards))
        if self.history_length is None and whole_number("delta", self.delta, 1) != 1:
            raise ValueError("delta spaces the frames of a history. Give history_length too.")
        if self.history_length is not None and self.temporal is not None:
            raise ValueError(
                "Give history_length or temporal, not both. To chain them, put "
                "spikeenv.temporal.DeltaHistory(length, delta) in the temporal list."
            )
        _ = self.temporal_stage  # checks history_length and delta
        for name, kind, wanted in (
            ("episode", EpisodeRules, "a spikeenv.EpisodeRules"),
            ("on_frame", Callable, "a function"),
            ("render_mode", str, "a string such as 'rgb_array'"),
            ("env_kwargs", Mapping, "a dict"),
        ):
            value = getattr(self, name)
            if value is not None and not isinstance(value, kind):  # type: ignore[arg-type]
                raise TypeError(f"{name} must be {wanted} or None, got {value!r}.")

    @property
    def temporal_stage(self) -> TemporalStage | None:
        """The one temporal stage that the options describe."""
        if self.history_length is None:
            return as_temporal(self.temporal)
        return DeltaHistory(self.history_length, self.delta)

    @property
    def rules(self) -> EpisodeRules:
        """The episode rules, or the defaults."""
        return self.episode or EpisodeRules()

    def frame_space(self, preprocessed: Box) -> Box:
        """The space at the cut."""
        stage = self.temporal_stage
        return preprocessed if stage is None else float_frames(output_of(stage, preprocessed))

    def temporal_runner(self, preprocessed: Box, frame_space: Box) -> TemporalRunner | None:
        """A runner of the temporal stage for one env, given the spaces before and after it."""
        stage = self.temporal_stage
        return None if stage is None else TemporalRunner(stage, preprocessed, frame_space.shape)

    def clips_rewards(self, is_atari: bool) -> bool:
        """`clip_rewards`, with its default filled in."""
        return is_atari if self.clip_rewards is None else self.clip_rewards

    def pipeline(self, context: Context, need_unit: bool, tuned: Any = "auto") -> Pipeline:
        """The preprocessing for one env, whose encoder may `need_unit`: frames within [0, 1]."""

        def accepted(preprocessed: Box) -> bool:
            try:
                return within_unit(self.frame_space(preprocessed)) or not need_unit
            except ValueError:  # the temporal stage refuses this range
                return False

        return Pipeline(self.items(tuned), context, accepted)

    def items(self, tuned: Any) -> tuple[Any, ...]:
        """`preprocess`, with what "tuned" stands for in its place."""
        first, rest = self.preprocess[:1], self.preprocess[1:]
        return (*checked_items(tuned), *rest) if first == ("tuned",) else (*first, *rest)

    def refuse_make_arguments(self, render_mode: str | None) -> None:
        """Refuse the arguments of `gymnasium.make` for an env that is already made."""
        if self.env_kwargs or self.render_mode not in (None, render_mode):
            name = "env_kwargs" if self.env_kwargs else "render_mode"
            raise ValueError(f"{name} applies only to an id. Give it where you make the env.")
