"""A GIF, made with Pillow: no display and no ffmpeg."""

import base64
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from PIL import Image

from spikeenv._core.outputs import check_output

# Every picture is in memory until the GIF is written.
MOST_STEPS = 2000


@dataclass(frozen=True)
class Animation:
    """A looping GIF. As the last value of a notebook's cell, it plays."""

    gif: bytes = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to `path`, which must end in .gif. It replaces a GIF, and no other file."""
        file = gif_path(path)
        check_output(file, "Animation.save", begins=b"GIF8")
        file.write_bytes(self.gif)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.gif).decode()
        return f'<img alt="an animation of spikes" src="data:image/gif;base64,{data}">'


def gif_path(path: str | PathLike[str]) -> Path:
    """`path`, which must name a GIF."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"An animation is a GIF, so its path must end in .gif, got {str(path)!r}.")
    return Path(path).expanduser()


def animation_of(pictures: Iterable[Image.Image], fps: float) -> Animation:
    """One or more RGB pictures of one size, in a loop."""
    images, gif = _timed(pictures, fps), io.BytesIO()
    next(images).save(gif, "GIF", save_all=True, append_images=images, loop=0)
    return Animation(gif.getvalue())


def _timed(pictures: Iterable[Image.Image], fps: float) -> Iterator[Image.Image]:
    """A GIF counts hundredths of a second, so each picture ends on the one nearest its time."""
    for index, picture in enumerate(pictures):
        image = picture.quantize(method=Image.Quantize.FASTOCTREE)
        image.info["duration"] = 10 * (round(100 * (index + 1) / fps) - round(100 * index / fps))
        yield image
