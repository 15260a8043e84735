"""Turns what callers pass as frames, keys, dtype and device into one checked form each."""

import math
import threading
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from numpy import ndarray

from spikeenv._core.arguments import whole_number

Array: TypeAlias = npt.NDArray[Any]  # not that of `_core.aliases`, which imports Gymnasium
Keys: TypeAlias = npt.NDArray[np.int64]
# Host data is a C-contiguous NumPy array, whose calls cost least; device data is a tensor.
ArrayOrTensor: TypeAlias = Array | torch.Tensor

CPU = torch.device("cpu")
MAX_KEY = 2**63 - 1
MAX_STEPS = 2**24  # float32 holds every step number up to here
_INT64 = np.dtype(np.int64)

# For each dtype: the NumPy type that stores it, and how that type spells 1. Dtypes that share a
# storage type share compiled kernels.
STORAGE: dict[torch.dtype, tuple[np.dtype[Any], int]] = {
    torch.float32: (np.dtype(np.float32), 1),
    torch.float64: (np.dtype(np.float64), 1),
    torch.float16: (np.dtype(np.int16), 0x3C00),
    torch.bfloat16: (np.dtype(np.int16), 0x3F80),
    torch.uint8: (np.dtype(np.uint8), 1),
    torch.bool: (np.dtype(np.uint8), 1),
}


def as_frames(frames: Any, dtype: torch.dtype = torch.float32) -> ArrayOrTensor:
    """`frames` as contiguous floats, where they are. The result may share the caller's memory."""
    if type(frames) is ndarray and frames.dtype is STORAGE[dtype][0] and frames.flags.c_contiguous:
        return frames
    if isinstance(frames, torch.Tensor):
        if frames.dtype is dtype and frames.is_cpu and not frames.requires_grad:
            return np.asarray(frames.numpy(), order="C")
        if frames.is_complex():
            raise TypeError(f"The input must hold real numbers, got {frames.dtype}.")
        if not frames.is_cpu:
            return frames.detach().to(dtype).contiguous()
        frames = (frames.float() if frames.dtype is torch.bfloat16 else frames).numpy(force=True)
    array = np.asarray(frames)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"The input must be a tensor or array of real numbers, got {type(frames).__name__} "
            f"of {array.dtype}."
        )
    return np.asarray(array, STORAGE[dtype][0], order="C")


def as_keys(keys: Any) -> Keys:
    """`keys` as a contiguous `(B,)` int64 array on the host."""
    if type(keys) is ndarray and keys.dtype is _INT64 and keys.ndim == 1:
        if (keys.item() if len(keys) == 1 else keys.min(initial=0)) >= 0:
            return keys.ravel()
    elif type(keys) is list and len(keys) == 1 and type(keys[0]) is int and not keys[0] >> 63:
        return np.array(keys, _INT64)
    listed = keys.tolist() if isinstance(keys, ndarray | torch.Tensor) else keys
    if not isinstance(listed, list | tuple | range):
        raise TypeError(f"keys must be a list of integers, one for each frame, got {keys!r}.")
    if not all(type(key) is int and 0 <= key <= MAX_KEY for key in listed):
        listed = [as_key("Each of keys", key) for key in listed]
    return np.array(listed, _INT64)


def as_key(name: str, value: object) -> int:
    """`value` as a plain non-negative 63-bit int."""
    key = whole_number(name, value)
    if key > MAX_KEY:
        raise ValueError(f"{name} must be below 2**63, got {key}.")
    return key


class _Scratch(threading.local):
    def __init__(self) -> None:
        with torch.inference_mode(False):  # a tensor made in that mode is read-only outside it
            self.key = torch.empty((), dtype=torch.int64, device=CPU)


_scratch = _Scratch()


def drawn_key() -> int:
    """A key from torch's global generator. `randint` takes half as long as a small frame."""
    return int(_scratch.key.random_().item())


def as_stretch(start: object, stop: object, steps: int) -> range:
    """The time steps from `start` up to `stop`, which must lie within the `steps` of a window."""
    if stop is None and type(start) is int and not start:
        return range(steps)
    first = whole_number("start", start)
    last = steps if stop is None else whole_number("stop", stop)
    if not first <= last <= steps:
        raise ValueError(
            f"start and stop count time steps and must satisfy 0 <= start <= stop <= {steps}, "
            f"got start={first} and stop={stop}."
        )
    return range(first, last)


def as_device(device: Any) -> torch.device:
    """`device` as a `torch.device`; for the host, one that equals `CPU`."""
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be such as 'cpu' or 'cuda:0', got {device!r}.") from None
    return CPU if named.type == "cpu" else named


def device_of(frames: ArrayOrTensor) -> torch.device:
    return CPU if isinstance(frames, ndarray) else frames.device


def batch_error(frames: ArrayOrTensor, keys: Keys) -> ValueError:
    return ValueError(
        f"Encoding needs frames (B, ...) and B keys, got frames {tuple(frames.shape)} and "
        f"{len(keys)} key(s). For a single frame, call encoder(frame, seed=key)."
    )


def check_dtype(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in STORAGE:
        raise TypeError(f"dtype must be one of {', '.join(map(str, STORAGE))}, got {dtype!r}.")


def range_error(frames: ArrayOrTensor, encoder: object) -> ValueError:
    numbers = frames[frames == frames]
    seen = ["NaN"] if len(numbers) < math.prod(frames.shape) else []
    fix = "Find where the NaN arises, or replace it with nan_to_num."
    if len(numbers):
        low, high = np.float32(float(numbers.min())), np.float32(float(numbers.max()))
        seen.append(f"values from {low!s} to {high!s}")
        if low < 0 or high > 1:
            fix = (
                "Scale the input first: divide an 8-bit image by 255, or preprocess with "
                "Rescale(low, high), or with SplitSign or Population for signed values."
            )
    name = type(encoder).__name__
    return ValueError(f"{name} needs input in [0, 1], got {' and '.join(seen)}. {fix}")


def to_device(data: ArrayOrTensor, device: torch.device) -> torch.Tensor:
    """`data` as a tensor on `device`, without making the host wait for a CUDA card.

    An array is copied, so the caller may change it at once.
    """
    if device.type != "cuda":
        return (torch.from_numpy(data.copy()) if isinstance(data, ndarray) else data).to(device)
    if isinstance(data, ndarray):
        dtype = getattr(torch, data.dtype.name)
        pinned = torch.empty(data.shape, dtype=dtype, device=CPU, pin_memory=True)
        pinned.numpy()[...] = data
        return pinned.to(device, non_blocking=True)
    return data.pin_memory().to(device, non_blocking=True) if data.is_cpu else data.to(device)


def cast_without_loss(values: torch.Tensor, dtype: torch.dtype, encoder_name: str) -> torch.Tensor:
    """`values` as `dtype`. A narrower float may round them, but nothing may be cut off."""
    cast = values.to(dtype)
    if values.dtype in (dtype, torch.bool) or dtype.itemsize >= 4 or values.is_meta:
        return cast
    lost = cast.isinf() & ~values.isinf() if dtype.is_floating_point else cast.float() != values
    if lost.any():
        raise ValueError(
            f"dtype={dtype} would truncate the analog values of {encoder_name}, such as "
            f"{values[lost][0].item():g}. Use torch.float32, or an encoder that emits spikes."
        )
    return cast
