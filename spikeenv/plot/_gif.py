"""Writes GIFs with Pillow: no display and no ffmpeg."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import IO

from PIL import Image

from spikeenv._core.aliases import Array


def save_gif(path: str | PathLike[str] | IO[bytes], frames: Iterable[Array], fps: float) -> None:
    """Write uint8 RGB frames, each `(H, W, 3)`, as a GIF that loops."""
    images = _timed_images(frames, fps)
    first = next(images, None)
    if first is None:
        raise ValueError("A GIF needs at least one frame.")
    first.save(path, "GIF", save_all=True, append_images=images, loop=0)


def _timed_images(frames: Iterable[Array], fps: float) -> Iterator[Image.Image]:
    """A GIF counts hundredths of a second, so each picture ends on the one nearest its time."""
    for index, frame in enumerate(frames):
        image = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
        image.info["duration"] = 10 * (round(100 * (index + 1) / fps) - round(100 * index / fps))
        yield image
