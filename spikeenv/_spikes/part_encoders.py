"""An encoder of its own for each part of a Dict or Tuple."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from spikeenv._core.nested import Part, encoders_by_part, part_keys, part_name
from spikeenv.encoders import Encoder
from spikeenv.encoders._callable import as_encoder
from spikeenv.encoders._inputs import as_keys


@dataclass(frozen=True)
class PartEncoders(Encoder):
    """Encodes flat frames part by part. Each of the `encoders` gets its part in its own shape.

    Where a temporal stage has put k frames side by side, that shape begins with k.
    """

    parts: tuple[Part, ...] = field(kw_only=True)
    encoders: tuple[Encoder, ...] = field(kw_only=True)

    @classmethod
    def of(cls, choice: Mapping[Any, Any], parts: Sequence[Part], size: int) -> "PartEncoders":
        """From `encoder={...}`, for frames of `size` values."""
        given = encoders_by_part(choice, parts)
        shapes = (_shape(part, size // parts[-1].stop) for part in parts)
        encoders = tuple(map(as_encoder, given, shapes))
        if len({(encoder.steps, encoder.dt) for encoder in encoders}) > 1:
            windows = (
                f"T={encoder.steps} and dt={encoder.dt:g} for {part_name(part.path)}"
                for part, encoder in zip(parts, encoders, strict=True)
            )
            raise ValueError(f"The encoders must share T and dt, but have {', '.join(windows)}.")
        return cls(encoders[0].time, encoders[0].dt, parts=tuple(parts), encoders=encoders)

    @property
    def analog(self) -> bool:  # type: ignore[override]
        return any(encoder.analog for encoder in self.encoders)

    @property
    def any_range(self) -> bool:  # type: ignore[override]
        return any(encoder.any_range for encoder in self.encoders)

    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        return self.encode(frames, keys, start=steps.start, stop=steps.stop)

    def encode(
        self, frames: Any, keys: Any, *, time_first: bool = False, **options: Any
    ) -> torch.Tensor:
        """As `Encoder.encode`. Each part's spikes are made in their dtype and on their device."""
        values = frames if torch.is_tensor(frames) else torch.from_numpy(np.array(frames))
        trains = [
            encoder.encode(own, part_keys(as_keys(keys), place), **options)
            for place, (encoder, own) in enumerate(self._split(values, 1))
        ]
        spikes = self._join(trains, (*trains[0].shape[:2], *values.shape[1:]), 2)
        return spikes.transpose(0, 1).contiguous() if time_first else spikes

    def decode(self, spikes: Any) -> torch.Tensor:
        """Each part by its own encoder: `(B, T, ...)` to `(B, ...)`."""
        trains = self._trains(spikes)
        estimates = [encoder.decode(own) for encoder, own in self._split(trains, 2)]
        return self._join(estimates, (len(trains), *trains.shape[2:]), 1)

    def _split(self, values: torch.Tensor, leading: int) -> Iterator[tuple[Encoder, torch.Tensor]]:
        copies = torch.unflatten(values.flatten(leading), -1, (-1, self.parts[-1].stop))
        for part, encoder in zip(self.parts, self.encoders, strict=True):
            own = copies[..., part.start : part.stop]
            yield encoder, own.reshape(*values.shape[:leading], *_shape(part, copies.shape[-2]))

    def _join(
        self, pieces: list[torch.Tensor], shape: tuple[int, ...], leading: int
    ) -> torch.Tensor:
        copies = math.prod(shape[leading:]) // self.parts[-1].stop
        flat = [torch.unflatten(piece.flatten(leading), -1, (copies, -1)) for piece in pieces]
        return torch.cat(flat, -1).reshape(shape)


def _shape(part: Part, copies: int) -> tuple[int, ...]:
    return part.shape if copies == 1 else (copies, *part.shape)
