"""The options that decide an env's frames, checked once for all three environment classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, one_of, set_fields, whole_number
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._frames.presets import PRESETS
from spikeenv._frames.rules import EpisodeRules
from spikeenv.temporal import DeltaHistory, SigmaDelta, TemporalStage
from spikeenv.temporal._chain import as_temporal, flat_items, stages_of


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    """See GymEnvironment for their meanings."""

    preprocess: Any = "tuned"
    history_length: int | None = None
    delta: int = 1
    temporal: Any = None
    carry: bool = False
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
            temporal=_checked_temporal(self.temporal),
            carry=flag("carry", self.carry),
            keep_raw=flag("keep_raw", self.keep_raw),
        )
        if self.carry:
            set_fields(self, temporal=unrounded(self.temporal))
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
    def temporal_stage(self) -> Any:
        """The temporal stage that the options describe: a `Temporal`, or a dict of them by part."""
        if self.history_length is None:
            return self.temporal
        return DeltaHistory(self.history_length, self.delta)

    @property
    def rules(self) -> EpisodeRules:
        """The episode rules, or the defaults."""
        return self.episode or EpisodeRules()

    def clips_rewards(self, is_atari: bool) -> bool:
        """`clip_rewards`, with its default filled in."""
        return is_atari if self.clip_rewards is None else self.clip_rewards

    def items(self, tuned: Any) -> tuple[Any, ...]:
        """`preprocess`, with what "tuned" stands for in its place."""
        first, rest = self.preprocess[:1], self.preprocess[1:]
        return (*checked_items(tuned), *rest) if first == ("tuned",) else (*first, *rest)

    def refuse_make_arguments(self, render_mode: str | None) -> None:
        """Refuse the arguments of `gymnasium.make` for an env that is already made."""
        if self.env_kwargs or self.render_mode not in (None, render_mode):
            name = "env_kwargs" if self.env_kwargs else "render_mode"
            raise ValueError(f"{name} applies only to an id. Give it where you make the env.")


def checked_items(preprocess: object) -> tuple[Any, ...]:
    """`preprocess` as a flat tuple of preset names, stages, functions and dicts of such tuples."""
    return tuple(map(_checked_item, flat_items(preprocess)))


def _checked_item(item: object) -> Any:
    if isinstance(item, Mapping):
        if not item:
            raise ValueError("preprocess={} would drop every part. Name the parts to keep.")
        return {key: checked_items(part) for key, part in item.items()}
    if isinstance(item, str):
        if item == "fit":
            raise ValueError("In Python, stages are fitted by preprocess=spikeenv.fit_stages(env).")
        one_of("preprocess", item, ["tuned", *PRESETS])
    elif isinstance(item, type):
        raise TypeError(f"preprocess got a class. Give an instance: {item.__name__}(...).")
    elif isinstance(item, TemporalStage):
        raise TypeError(f"{item} keeps state over time. Give it as temporal=.")
    elif not callable(item):
        raise TypeError(
            "preprocess must be a preset's name, a stage, a function, a list of these, a dict with "
            f"one for each part, or None; got {item!r}."
        )
    return item


def unrounded(temporal: Any) -> Any:
    """`temporal` for carried neurons, which do the job of a last `SigmaDelta`, and more evenly."""
    if isinstance(temporal, Mapping):
        each = {key: unrounded(own) for key, own in temporal.items()}
        return temporal if each == temporal else each
    *earlier, last = stages_of(temporal) or [None]
    return as_temporal(earlier) if type(last) is SigmaDelta else temporal


def _checked_temporal(temporal: object) -> Any:
    temporal = from_omegaconf(temporal)
    if isinstance(temporal, Mapping):
        return {key: _checked_temporal(own) for key, own in temporal.items()} or None
    return as_temporal(temporal)


@dataclass(frozen=True)
class EncoderNeeds:
    """What the frames depend on of an env's encoder, in a form that needs no torch."""

    unit_range: Any = False  # whether it takes only values in [0, 1], or a dict of that by part
    is_analog: bool = True
    neurons: Any = None  # under `carry`, its `InputNeurons`, or a dict of them by part
