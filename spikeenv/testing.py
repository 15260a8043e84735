"""A conformance check for encoders, ours and yours."""

import dataclasses
import pickle
import random
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from spikeenv._core.arguments import whole_number
from spikeenv.encoders import Encoder

__all__ = ["check_encoder"]

_KEYS = (0, 1, 2**32 + 1, 2**63 - 1)


def check_encoder(encoder: Encoder, shape: Sequence[int] = (2, 6, 7)) -> None:
    """Raise an AssertionError that names the first promise of `Encoder` that `encoder` breaks.

    It is tried on the CPU, on frames of `shape` with values in [0, 1].
    """
    if not isinstance(encoder, Encoder):
        raise TypeError(f"check_encoder needs an instance of an Encoder subclass, got {encoder!r}.")
    sizes = [whole_number("shape", size, 1) for size in shape]
    frames = torch.rand(len(_KEYS), *sizes, generator=torch.Generator().manual_seed(0))
    frames[1] *= 0.5  # so that scaling by the batch's maximum shows
    frames.view(-1)[::5] = 0
    frames.view(-1)[1] = 1

    spikes = _check_purity(encoder, frames)
    for check in (_check_values, _check_ways_of_calling, _check_object):
        check(encoder, frames, spikes)


def _require(holds: object, encoder: Encoder, promise: str) -> None:
    if not holds:
        raise AssertionError(f"{type(encoder).__name__} must {promise}.")


def _global_random_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def _check_purity(encoder: Encoder, frames: torch.Tensor) -> torch.Tensor:
    """Returns the spikes `(B, T, ...)` of `frames`, `(B, ...)`."""
    given, state = frames.clone(), _global_random_state()
    spikes = encoder.encode(given, _KEYS)
    promise = "leave the global random generators alone: take numbers from uniform(keys, ...)"
    _require(state == _global_random_state(), encoder, promise)
    _require(torch.equal(given, frames), encoder, "leave its input unchanged")
    _require(spikes.isfinite().all(), encoder, "emit finite values")
    encoder.encode(1 - frames, _KEYS[::-1])
    promise = "give the same spikes for the same frames and keys, whatever it encoded in between"
    _require(torch.equal(encoder.encode(frames, _KEYS), spikes), encoder, promise)
    for row, key in enumerate(_KEYS):
        promise = "give a frame the same spikes alone as in a batch"
        _require(torch.equal(encoder(frames[row], seed=key), spikes[row]), encoder, promise)
    return spikes


def _check_values(encoder: Encoder, frames: torch.Tensor, spikes: torch.Tensor) -> None:
    wanted = (len(frames), encoder.steps, *frames.shape[1:])
    _require(spikes.shape == wanted, encoder, f"return (B, T, ...) = {wanted}")
    if not encoder.analog:
        binary = ((spikes == 0) | (spikes == 1)).all()
        _require(binary, encoder, "emit only 0 and 1, or set the class attribute analog = True")
        silent = not (spikes * (frames == 0)[:, None]).any()
        silent = silent and not encoder.encode(0 * frames, _KEYS).any()
        _require(silent, encoder, "stay silent where the input is 0")
    if encoder.any_range:
        finite = encoder.encode(frames * 6 - 3, _KEYS).isfinite().all()
        _require(finite, encoder, "emit finite values for any input, since it sets any_range")
    else:
        for value in (-0.1, 1.1, float("nan")):
            with suppress(ValueError):
                encoder.encode(torch.full_like(frames, value), _KEYS)
                _require(False, encoder, f"refuse the input {value} with a ValueError")
    estimate = encoder.decode(spikes)
    fits = estimate.shape == frames.shape and estimate.isfinite().all()
    _require(fits, encoder, "decode (B, T, ...) into finite values (B, ...)")


def _check_ways_of_calling(encoder: Encoder, frames: torch.Tensor, spikes: torch.Tensor) -> None:
    steps = encoder.steps
    for start, stop in ((0, 1), (steps // 3, steps - steps // 3), (steps - 1, steps)):
        stretch = encoder.encode(frames, _KEYS, start=start, stop=stop)
        promise = f"give the slice of the whole for start={start}, stop={stop}: mind `steps`"
        _require(torch.equal(stretch, spikes[:, start:stop]), encoder, promise)
    turned = encoder.encode(frames.numpy(), np.array(_KEYS), time_first=True)
    same = turned.is_contiguous() and torch.equal(turned, spikes.transpose(0, 1))
    _require(same, encoder, "give the same spikes for NumPy input and with time_first")
    whole = () if encoder.analog else (torch.uint8, torch.bool)
    for dtype in (torch.float16, torch.bfloat16, *whole):
        cast = encoder.encode(frames, _KEYS, dtype=dtype)
        same = cast.dtype is dtype and torch.equal(cast, spikes.to(dtype))
        _require(same, encoder, f"give the same spikes as {dtype}")


def _check_object(encoder: Encoder, frames: torch.Tensor, spikes: torch.Tensor) -> None:
    try:
        twin = pickle.loads(pickle.dumps(encoder))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        name = type(encoder).__name__
        raise AssertionError(f"{name} must be picklable, to reach workers: {error}") from error
    equal = False
    with suppress(ValueError, RuntimeError):  # arrays and tensors do not compare as one truth
        equal = twin == encoder
    _require(equal, encoder, "equal its pickled copy (keep arrays in its fields as tuples)")
    same = torch.equal(twin.encode(frames, _KEYS), spikes)
    _require(same, encoder, "give the same spikes after pickling")
    names = {field.name for field in dataclasses.fields(twin)} | vars(twin).keys()
    for name in sorted(name for name in names - {"steps"} if not name.startswith("_")):
        with suppress(AttributeError):
            setattr(twin, name, getattr(twin, name))
            _require(False, encoder, f"be immutable: make {name} a field of a frozen dataclass")
