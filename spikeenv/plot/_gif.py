"""Writes GIFs with Pillow: no display and no ffmpeg."""

from collections.abc import Iterable
from os import PathLike
from typing import IO

from PIL import Image

from spikeenv._core.aliases import Array


def save_gif(path: str | PathLike[str] | IO[bytes], frames: Iterable[Array], fps: float) -> None:
    """Write uint8 RGB frames, each `(H, W, 3)`, as a GIF that loops."""
    images = (Image.fromarray(f).quantize(method=Image.Quantize.FASTOCTREE) for f in frames)
    first = next(images, None)
    if first is None:
        raise ValueError("A GIF needs at least one frame.")
    first.save(path, "GIF", save_all=True, append_images=images, duration=1000 / fps, loop=0)
