"""The last step of a pipeline: a new float32 array in C order."""

from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel

_copy: Callable[[Array], Array] = partial(np.array, dtype=np.float32, order="C")


def float32_maker(space: Box) -> Callable[[Array], Array]:
    """The quickest way to copy a frame of `space`."""
    is_rgb = space.dtype == np.uint8 and len(space.shape) == space.shape[0] == 3
    return _copy_rgb if is_rgb else _copy


def _copy_rgb(frame: Array) -> Array:
    frame = np.asarray(frame)
    is_interleaved = frame.ndim == len(frame) == 3 and frame.strides[::2] == (1, 3)
    if is_interleaved and frame.dtype == np.uint8:
        return _planes(np.ascontiguousarray(frame.transpose(1, 2, 0)))
    return _copy(frame)


@kernel
def _planes(pixels: Array) -> Array:
    """Interleaved RGB bytes as float32 `(3, H, W)`, several times faster than NumPy."""
    planes = np.empty((3, *pixels.shape[:2]), np.float32)
    # Sorted as bytes first: LLVM makes slow code of sorting and converting in one loop.
    red, green, blue = line = np.empty((3, pixels.shape[1]), np.uint8)
    for y in range(len(pixels)):
        rgb = pixels[y].ravel()
        for x in range(len(red)):
            red[x], green[x], blue[x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]
        for channel in range(3):
            source, target = line[channel], planes[channel, y]
            for x in range(len(red)):
                target[x] = source[x]
    return planes
