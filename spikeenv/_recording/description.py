"""What a recording says of itself, as plain data, and the codec and row type that follow."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces

from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.limits import check_size
from spikeenv._core.nested import Part
from spikeenv._core.spaces import FrameSpace, levels_of, value_range
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv._spikes.codec import SpikeCodec, carrying, coding_config
from spikeenv._spikes.packing import Packer
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv.encoders import Encoder, NullEncoder

Description: TypeAlias = dict[str, Any]

# A file can name these and nothing else: no name from a file is ever imported.
_BUILT_IN = {
    f"{name}Encoder": kind for name, kind in {**ENCODERS_BY_NAME, "Null": NullEncoder}.items()
}
ROW_START = np.dtype(
    [
        ("seed", "<i8"),
        ("step", "<i8"),
        ("key", "<i8"),
        ("reward", "<f8"),
        ("raw_reward", "<f8"),
        ("terminated", "u1"),
        ("truncated", "u1"),
    ]
)


def description_of(env: SpikingEnv, play: dict[str, Any]) -> Description:
    """The description of a recording of `env`; `play` holds the seed, policy and max_steps."""
    codec, actions = env.codec, stored_space(env.action_space)
    levels = levels_of(codec.frame_space)
    encoders = (
        codec.encoder.encoders if isinstance(codec.encoder, PartEncoders) else [codec.encoder]
    )
    return {
        "config": frames_of(env).config | coding_config(codec),
        "play": play,
        "frames": {
            "shape": list(codec.frame_space.shape),
            "range": [e if math.isfinite(e) else None for e in value_range(codec.frame_space)],
            "levels": None if levels is None else levels.tolist(),
            "bits": Packer(codec.frame_space).bits,
        },
        "actions": {
            "shape": list(actions.shape or ()),
            "dtype": np.dtype(actions.dtype).name,
            "meanings": None if env.action_meanings is None else list(env.action_meanings),
        },
        "spikes": {
            "built_in": all(type(own) in _BUILT_IN.values() for own in encoders),
            "dtype": str(codec.dtype).removeprefix("torch."),
            "add_channel_dim": codec.add_channel_dim,
        },
    }


def stored_space(actions: Space[Any]) -> Space[Any]:
    """The space of the stored actions: a Tuple or Dict is flattened."""
    if actions.shape is not None:
        return actions
    if isinstance(actions, spaces.Tuple | spaces.Dict) and actions.is_np_flattenable:
        return spaces.flatten_space(actions)
    raise ValueError(f"Actions of {actions} have no fixed size, so they cannot be recorded.")


def row_type(description: Description) -> np.dtype[Any]:
    """The type of one row of the table, with no padding."""
    actions = description["actions"]
    if (action_type := np.dtype(actions["dtype"])).kind not in "biuf":
        raise ValueError(f"Actions must be numbers to be recorded, not {action_type}.")
    action = ("action", action_type.newbyteorder("<"), _shape("action", actions["shape"]))
    frame = ("frame", "u1", (Packer(frame_space(description)).record_size,))
    return np.dtype([*ROW_START.descr, action, frame, ("crc", "<u4")])


def frame_space(description: Description) -> FrameSpace:
    """The space of the stored frames."""
    frames = description["frames"]
    low, high = (
        open_end if end is None else real_number("The frames' range", end)
        for end, open_end in zip(frames["range"], (-np.inf, np.inf), strict=True)
    )
    levels = None
    if frames["levels"] is not None:
        levels = np.array([real_number("A level", v) for v in frames["levels"]], np.float32)
        if not 1 <= len(levels) <= 256:
            raise ValueError(f"Frames can have 1 to 256 levels, not {len(levels)}.")
    space = FrameSpace(low, high, _shape("frame", frames["shape"]), levels=levels)
    if Packer(space).bits != frames["bits"]:
        raise ValueError(f"These levels are not packed in {frames['bits']!r} bits.")
    return space


def _shape(what: str, sizes: list[Any]) -> tuple[int, ...]:
    shape = tuple(whole_number(f"Each size of one {what}", size, 1) for size in sizes)
    check_size(f"One {what}", {"values": math.prod(shape)}, 4)
    return shape


def codec_of(description: Description) -> SpikeCodec:
    """The codec that gives the recorded spikes, batch axis first, on the CPU."""
    spikes, config = description["spikes"], description["config"]
    space = frame_space(description)
    codec = SpikeCodec(
        space,
        _encoder(config["encoder"], flag("built_in", spikes["built_in"])),
        max_prob=config["max_prob"],
        add_channel_dim=spikes["add_channel_dim"],
        dtype=spikes["dtype"],
    )
    return carrying(codec, space) if config.get("carry") else codec


def _encoder(description: Description, is_built_in: bool) -> Encoder:
    fields = dict(description)
    name = str(fields.pop("type"))
    window = fields.get("time", 1), fields.get("dt", 1)
    if is_built_in and name == PartEncoders.__name__:
        parts = (Part(tuple(path), start, tuple(shape)) for path, start, shape in fields["parts"])
        encoders = (_encoder(own, is_built_in) for own in fields["encoders"])
        return PartEncoders(*window, parts=tuple(parts), encoders=tuple(encoders))
    known = is_built_in and name in _BUILT_IN
    return _BUILT_IN[name](**fields) if known else _AbsentEncoder(*window, name=name)


@dataclass(frozen=True)
class _AbsentEncoder(Encoder):
    """Stands for an encoder that is not built in, so that all but the spikes can be read."""

    name: str = field(kw_only=True)

    any_range = True

    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        raise ValueError(
            f"This recording was made with the encoder {self.name!r}, which is not built in, and "
            "a recording holds no code. Give it, or another one: Recording(path, encoder=...)."
        )
