"""All that is needed to turn an env's frames and keys into its spikes."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._core.arguments import flag, real_number, set_fields
from spikeenv._core.describe import describe
from spikeenv._core.host import on_host
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import FrameSpace, levels_of, value_range, within_unit
from spikeenv._spikes.packing import Packer
from spikeenv._spikes.windows import bit_reader
from spikeenv.encoders import Encoder, NullEncoder, RepeatEncoder
from spikeenv.encoders._callable import as_encoder, as_stored
from spikeenv.encoders._inputs import as_keys, as_stretch
from spikeenv.encoders._writers import Output, pick_writer
from spikeenv.temporal._neurons import bit_planes

_WORTH_RECYCLING = 2**14  # values; malloc serves smaller outputs sooner than the bookkeeping
# Each dtype of spikes, and the one that its space has.
_DTYPES: dict[torch.dtype, Any] = {
    torch.float32: np.float32,
    torch.float16: np.float16,
    torch.bfloat16: np.float32,
    torch.uint8: np.uint8,
    torch.bool: np.bool_,
}


@dataclass(frozen=True)
class SpikeCodec:
    """Packs, unpacks and encodes an env's frames, with no env. Get one from `env.codec`.

    It is small and picklable. `dataclasses.replace(codec, device="cuda")` gives one with another
    device, encoder, dtype or layout. See GymEnvironment for the fields' meanings.

    >>> codec = spikeenv.GymEnvironment("FrozenLake-v1", spikeenv.encoders.RegularEncoder(4)).codec
    >>> records = codec.pack(np.eye(16)[:3])
    >>> records.shape, codec.encode(codec.unpack(records), keys=[0, 1, 2]).shape
    ((3, 2), torch.Size([3, 4, 16]))
    """

    frame_space: Box
    encoder: Any = None
    # Under `carry`, the `coding_config` of the neurons whose spikes the frames hold.
    _carried: Info | None = field(default=None, repr=False)
    _: KW_ONLY
    max_prob: float = 1.0
    add_channel_dim: bool = True
    time_first: bool = False
    dtype: torch.dtype = torch.float32
    device: torch.device | str = "cpu"

    def __post_init__(self) -> None:
        set_fields(
            self,
            max_prob=real_number("max_prob", self.max_prob, above=0, maximum=1),
            add_channel_dim=flag("add_channel_dim", self.add_channel_dim),
            time_first=flag("time_first", self.time_first),
            dtype=_checked_dtype(self.dtype),
            device=checked_device(self.device),
            encoder=as_encoder(self.encoder, self.frame_space.shape),
        )
        if self._carried not in (None, coding_config(self)):
            raise ValueError(
                "These frames were made under carry=True, so they hold their own encoder's spikes "
                "and no other encoder or max_prob can read them. Make them without carry."
            )
        if not self.encoder.any_range and not within_unit(self.frame_space):
            raise ValueError(_range_message(self.encoder, self.frame_space))
        if self._passes_frames and not self._dtype_holds_frames():
            raise ValueError(
                f"dtype={self.dtype} would truncate the analog values that "
                f"{type(self.encoder).__name__} passes on. Use a float dtype or a spiking encoder."
            )
        check_batch_size(self, 1)

    @cached_property
    def _planes(self) -> int:
        return bit_planes(self.encoder.steps)[0] if self._carried else 1

    @cached_property
    def _neuron_shape(self) -> tuple[int, ...]:
        channels, *rest = self.frame_space.shape
        return (channels // self._planes, *rest)

    @cached_property
    def _reader(self) -> Encoder:
        """What turns a frame, or one plane of bits, into spikes."""
        encoder: Encoder = bit_reader(self.encoder.steps) if self._carried else self.encoder
        return encoder

    @property
    def _passes_frames(self) -> bool:
        return isinstance(self.encoder, NullEncoder | RepeatEncoder)

    def _dtype_holds_frames(self) -> bool:
        if self.dtype.is_floating_point:
            return True
        levels = levels_of(self.frame_space)
        whole = np.arange(2 if self.dtype == torch.bool else 256)
        return levels is not None and bool(np.isin(levels * self.max_prob, whole).all())

    @cached_property
    def _drops_channel(self) -> bool:
        shape = self._neuron_shape
        return not self.add_channel_dim and len(shape) > 2 and shape[-3] == 1

    @cached_property
    def _packer(self) -> Packer:
        return Packer(self.frame_space)

    @property
    def record_size(self) -> int:
        """The bytes of one packed frame."""
        return self._packer.record_size

    def encode(
        self, frames: Any, keys: Any, *, start: int = 0, stop: int | None = None
    ) -> torch.Tensor:
        """Frames `(B, ...)` and B keys to the spikes that the env gave: `(B, T, ...)`.

        With `time_first` they are `(T, B, ...)`. `start` and `stop` choose a stretch of time.
        """
        is_tensor = isinstance(frames, torch.Tensor)
        frames = frames.float() if is_tensor else np.asarray(frames, np.float32)
        self._check_shape(frames.shape)
        if self.max_prob != 1 and not self._carried:
            frames = frames * self.max_prob
        options: Any = {"dtype": self.dtype, "device": self.device}
        if self._planes > 1:
            spikes = self._read_planes(frames, keys, start, stop, options)
        else:
            stretch: Any = {"start": start, "stop": stop, "time_first": self.time_first}
            spikes = self._reader.encode(frames, keys, **options, **stretch)
        return spikes.squeeze(-3) if self._drops_channel else spikes

    def _read_planes(
        self, frames: Any, keys: Any, start: int, stop: int | None, options: Info
    ) -> torch.Tensor:
        steps, planes = as_stretch(start, stop, self.encoder.steps), self._planes
        each = frames.reshape(-1, *self._neuron_shape)
        bits = self._reader.encode(each, as_keys(keys).repeat(planes), **options)
        spikes = bits.view(len(frames), 8 * planes, *self._neuron_shape)[
            :, steps.start : steps.stop
        ]
        return (spikes.transpose(0, 1) if self.time_first else spikes).contiguous()

    def pack(self, frames: Any) -> Array:
        """Frames `(B, ...)` as uint8 records `(B, record_size)`, without loss.

        A value takes a bit, a byte or four bytes, by what the pipeline declares.
        """
        array = np.asarray(on_host(frames), np.float32)
        self._check_shape(array.shape)
        return self._packer.pack(array)

    def unpack(self, records: Any) -> Array:
        """Records `(B, record_size)` as the float32 frames `(B, ...)` that were packed."""
        return self._packer.unpack(np.asarray(on_host(records)))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != self.frame_space.shape:
            raise ValueError(
                f"frames must have shape (B, {', '.join(map(str, self.frame_space.shape))}), got "
                f"{tuple(shape)}. For one frame, give frame[None]; unpack packed records first."
            )


def coding_config(codec: SpikeCodec) -> Info:
    """The part of an env's configuration that decides which neurons fire."""
    config = {"encoder": describe(as_stored(codec.encoder)), "max_prob": codec.max_prob}
    return config | {"carry": True} if codec._carried else config


def carrying(codec: SpikeCodec, space: Box) -> SpikeCodec:
    """`codec` for frames from `space`, which hold the spikes of its encoder's own neurons."""
    return replace(codec, frame_space=space, _carried=coding_config(codec) | {"carry": True})


def check_batch_size(codec: SpikeCodec, rows: int) -> None:
    """Refuse a batch whose spikes would be above the size limit."""
    neurons = math.prod(codec._neuron_shape)
    factors = {"envs": rows, "time steps": codec.encoder.steps, "neurons": neurons}
    check_size("One observation", factors, codec.dtype.itemsize)


def spike_space(codec: SpikeCodec, rows: int | None) -> Box:
    """The space of a batch of `rows` spike trains, or with None of one train with no batch axis."""
    frame, steps = list(codec._neuron_shape), codec.encoder.steps
    if codec._drops_channel:
        del frame[-3]
    leading = [steps] if rows is None else [steps, rows] if codec.time_first else [rows, steps]
    low, high = 0.0, 1.0
    if codec._passes_frames:
        low, high = (
            float(np.float32(end) * codec.max_prob) for end in value_range(codec.frame_space)
        )
        # The range includes 0, which an ended row gives under autoreset="hold".
        low, high = min(low, 0), max(high, 0)
    elif codec.encoder.analog and codec.dtype != torch.bool:
        low, high = (-np.inf, np.inf) if codec.dtype.is_floating_point else (0, 255)
    if codec.dtype == torch.bfloat16:
        low, high = torch.tensor([low, high]).bfloat16().tolist()
    return FrameSpace(low, high, (*leading, *frame), _DTYPES[codec.dtype])


def env_writer(
    codec: SpikeCodec, rows: int, *, recycle: bool = False
) -> Callable[..., torch.Tensor]:
    """A function from an env's own frames `(rows, ...)` and int64 keys `(rows,)` to its spikes."""
    if codec.max_prob != 1 or codec._planes > 1 or type(codec.encoder).encode is not Encoder.encode:
        return codec.encode  # it scales the frames, or calls the user's own `encode`
    shape, steps = spike_space(codec, rows).shape, range(codec.encoder.steps)
    device: Any = codec.device
    memory: Any = "recycled" if recycle and math.prod(shape) >= _WORTH_RECYCLING else "fresh"
    output = Output(shape, steps, codec.dtype, codec.time_first, device, memory)
    return pick_writer(codec._reader, output)


def _checked_dtype(dtype: Any) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    by_name = {str(known).removeprefix("torch."): known for known in _DTYPES}
    if name not in by_name:
        raise ValueError(f"dtype must be one of {', '.join(map(str, _DTYPES))}, got {dtype!r}.")
    return by_name[name]


def checked_device(device: Any) -> torch.device:
    """`device`, if tensors can be made on it."""
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"device={device!r} cannot be used ({reason}). Try 'cpu'.") from error


def _range_message(encoder: object, space: Box) -> str:
    low, high = value_range(space)
    fix = "Rescale()" if math.isfinite(high - low) else "Rescale(low, high)"
    signed = ", or SplitSign() before it to keep the sign" if low < 0 else ""
    return (
        f"{type(encoder).__name__} needs frames in [0, 1], but these are declared in "
        f"[{low:g}, {high:g}]. End the preprocess list with spikeenv.preprocess.{fix}{signed}. "
        "preprocess=spikeenv.fit_stages(env) finds ranges from play. RepeatEncoder takes any range."
    )
