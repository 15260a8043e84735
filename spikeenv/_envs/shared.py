"""What the three environment classes share: their options, and their codec's methods."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any, Self, TypeVar

import torch

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import did_you_mean, real_number
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._core.nested import map_leaves, part_name
from spikeenv._envs.alarm import Alarm, lost_gradients
from spikeenv._frames.checks import Report
from spikeenv._frames.observer import Observer
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.parts import split
from spikeenv._frames.rules import EpisodeRules
from spikeenv._frames.stored import process
from spikeenv._frames.tuned import unread_mission
from spikeenv._spikes.codec import SpikeCodec, carrying, check_batch_size, env_writer
from spikeenv._spikes.pairing import lost_events
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv._spikes.windows import each_encoder, neurons_of, refuse_short_window
from spikeenv.encoders import Encoder
from spikeenv.encoders._callable import check_encoder
from spikeenv.encoders._inputs import as_keys

Constructor = TypeVar("Constructor", bound=Callable[..., None])

FRAME_OPTIONS = inspect.signature(FrameOptions).parameters
_CODEC_OPTIONS = {
    name: parameter
    for name, parameter in inspect.signature(SpikeCodec).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
_OTHER_FIXES = {
    **dict.fromkeys(("num_envs", "parallel", "autoreset"), " Use BatchedEnvironment."),
    "seed": " Give the seed to reset(seed=...).",
    "time": " Give it to the encoder, as in PoissonEncoder(time=100).",
    **{f.name: f" Give episode=EpisodeRules({f.name}=...)." for f in fields(EpisodeRules)},
    "full_action_space": " Give env_kwargs={'full_action_space': True}.",
}


def lists_options(constructor: Constructor) -> Constructor:
    """Show each shared option in the signature, in place of `**options`."""
    signature = inspect.signature(constructor)
    own = list(signature.parameters.values())[:-1]
    shown = [*own, *FRAME_OPTIONS.values(), *_CODEC_OPTIONS.values()]
    constructor.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return constructor


class EnvOptions:
    """One env's options, sorted into those of its frames and those of its spikes."""

    def __init__(self, owner: type, encoder: object, options: Mapping[str, Any]) -> None:
        encoder = from_omegaconf(encoder)
        options = {**options, "episode": from_omegaconf(options.get("episode"))}
        for name in options.keys() - FRAME_OPTIONS.keys() - _CODEC_OPTIONS.keys():
            known = inspect.signature(owner).parameters
            fix = _OTHER_FIXES.get(name) or did_you_mean(name, known)
            raise TypeError(
                f"{owner.__name__} has no argument {name!r}."
                + (fix or " Arguments of the env itself go in env_kwargs={...}.")
            )
        self.frame_options = FrameOptions(
            **{k: v for k, v in options.items() if k in FRAME_OPTIONS}
        )
        self._codec_options = {k: v for k, v in options.items() if k in _CODEC_OPTIONS}
        self.encoder = encoder
        each = each_encoder(encoder)
        for own in each:
            check_encoder(own)
        gain = real_number("max_prob", options.get("max_prob", 1.0), above=0, maximum=1)
        self.needs = EncoderNeeds(
            unit_range=map_leaves(
                lambda own: isinstance(own, Encoder) and not own.any_range, encoder
            ),
            is_analog=all(own is None or (isinstance(own, Encoder) and own.analog) for own in each),
            neurons=neurons_of(encoder, gain) if self.frame_options.carry else None,
        )

    def codec(self, observer: Observer) -> SpikeCodec:
        """The codec for the frames of `observer`."""
        encoder, space = self.encoder, observer.input_space
        if isinstance(encoder, Mapping):
            encoder = PartEncoders.of(encoder, observer.parts, math.prod(space.shape))
        codec = SpikeCodec(space, encoder, **self._codec_options)
        return carrying(codec, observer.frame_space) if observer.carry else codec

    def doubts(self, observer: Observer, codec: SpikeCodec) -> Iterator[str | None]:
        """Refuse an encoder that does not suit its frames, or say how it may not."""
        yield from map(lost_gradients, each_encoder(self.encoder))
        if observer.is_default:
            yield unread_mission(observer.pipeline.context.space)
        temporal, encoder = self.frame_options.temporal, codec.encoder
        pairs = [((), observer.input_space, temporal, encoder)]
        if isinstance(encoder, PartEncoders) or isinstance(temporal, Mapping):
            encoders = getattr(encoder, "encoders", [encoder] * len(observer.parts))
            pairs = [
                (part.path, *observer.source_of(part, temporal), own)
                for part, own in zip(observer.parts, encoders, strict=True)
            ]
        for path, space, stage, own in pairs:
            try:
                alone = SpikeCodec(space, own, max_prob=codec.max_prob, dtype=codec.dtype)
                if not observer.carry:
                    refuse_short_window(own, space, codec.max_prob)
                yield lost_events(stage, alone, bool(observer.carry))
            except ValueError as error:
                raise ValueError(f"In {part_name(path)}: {error}") if path else error from None


class SpikeSource:
    """The methods that every environment class has.

    Attributes:
        action_meanings: The name of each discrete action, or None if the env has no names.
    """

    action_meanings: tuple[str, ...] | None
    close: Callable[[], None]

    def _set_up(self, options: EnvOptions, observer: Observer, rows: int | None) -> None:
        """Make all that turns frames into spikes, for a batch of `rows` or for one env alone."""
        self._observer, self._parts = observer, observer.parts
        self._frame_options = options.frame_options
        self._codec = options.codec(observer)
        check_batch_size(self._codec, rows or 1)
        self._write = env_writer(self._codec, rows or 1, recycle=rows is not None)
        doubts = [doubt for doubt in options.doubts(observer, self._codec) if doubt]
        self._alarm = Alarm(self._codec, observer, rows, doubts)

    @abstractmethod
    def _reports(self) -> list[Report | None]:
        """What the checks of each observer's first observations have found so far."""

    def _encode_live(self, frames: Array, keys: Array) -> torch.Tensor:
        """The spikes of the frames `(B, ...)` and keys `(B,)` that the env has just made."""
        try:
            spikes = self._write(frames, keys)
        except ValueError as error:
            self._alarm.name_the_place(error, frames)
            raise
        if self._alarm.is_on:
            self._alarm.see(frames, spikes, self._reports())
        return spikes

    @property
    def codec(self) -> SpikeCodec:
        """A small picklable `SpikeCodec` that packs and encodes as this env does."""
        return self._codec

    @property
    def encoder(self) -> Encoder:
        """The encoder; `encoder.steps` is T."""
        encoder: Encoder = self.codec.encoder
        return encoder

    @property
    def noop_action(self) -> int | None:
        """The action that means NOOP, or None if there is none."""
        meanings = self.action_meanings or ()
        return meanings.index("NOOP") if "NOOP" in meanings else None

    def encode(
        self, frames: Any, keys: Any, *, start: int = 0, stop: int | None = None
    ) -> torch.Tensor:
        """`delta_obs` frames `(B, ...)` and their B keys to the very spikes that the env gave."""
        return self.codec.encode(frames, keys, start=start, stop=stop)

    def pack(self, frames: Any) -> Array:
        """`delta_obs` frames `(B, ...)` as uint8 records `(B, codec.record_size)`, without loss."""
        return self.codec.pack(frames)

    def unpack(self, records: Any) -> Array:
        """Records `(B, codec.record_size)` as the float32 frames `(B, ...)` that were packed."""
        return self.codec.unpack(records)

    def process(self, observations: Any, *, first: Any = None, keys: Any = None) -> Array:
        """Stored raw observations `(N, ...)` as the `delta_obs` frames that this env would give.

        `first`, `(N,)` bool, marks where episodes begin. The env does not move. Only Poisson
        neurons under `carry` draw from the N `keys`, which are by default 0, 1, 2, ...

        >>> env = spikeenv.GymEnvironment("FrozenLake-v1")
        >>> env.process([0, 4, 5]).argmax(1)
        array([0, 4, 5])
        """
        return process(self._observer, observations, first, None if keys is None else as_keys(keys))

    def split(self, x: Any) -> dict[Any, Any]:
        """Spikes or frames `(..., L)` as a dict of views `(..., *shape)`, one for each part.

        >>> env = spikeenv.GymEnvironment("Blackjack-v1", preprocess={0: "auto", 2: "auto"})
        >>> {index: part.shape for index, part in env.split(env.reset()[0]).items()}
        {0: torch.Size([1, 1, 32]), 2: torch.Size([1, 1, 2])}
        """
        if not self._parts:
            raise ValueError(
                "This env's frames have no separate parts. For a Dict or Tuple, give each part "
                "its own stages, and none that moves values in temporal=: "
                "preprocess={'image': ..., 'goal': ...}."
            )
        pipeline, sizes = self._observer.pipeline, tuple(getattr(x, "shape", ()))[-1:]
        is_preprocessed = sizes == pipeline.space.shape != self._observer.input_space.shape
        return split(pipeline.parts if is_preprocessed else self._parts, x)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
