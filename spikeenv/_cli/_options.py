"""What the commands that play and encode share."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase

from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder
from spikeenv.encoders._arguments import one_of, whole_number
from spikeenv.preprocess import Rescale

_BY_WORD = {name.lower(): kind for name, kind in ENCODERS_BY_NAME.items()}


def add_env_options(
    parser: argparse.ArgumentParser,
    *,
    time: float = 100,
    history: int | None = 0,
    several: bool = False,
) -> None:
    """The flags that set up an env, with these defaults; a `history` of None goes by the frames.

    With `several`, the encoders and the presets are lists.
    """
    add, default, words = parser.add_argument, " (default %(default)s)", ", ".join(_BY_WORD)
    if several:
        add("--encoders", nargs="+", metavar="NAME", help=f"{words} (default: all that spike)")
        add("--preprocess", nargs="+", metavar="PRESET", help="presets (default auto)")
    else:
        add("--encoder", default="poisson", metavar="NAME", help=words + default)
        add("--preprocess", default="auto", metavar="PRESET", help="a preset" + default)
    add("--time", type=float, default=time, metavar="MS", help="spike time a frame" + default)
    usual = " (default 1 for images, 0 for vectors)" if history is None else default
    add(
        "--history",
        type=int,
        default=history,
        metavar="N",
        help="frames in the delta history, or 0 for none" + usual,
    )
    add("--delta", type=int, default=1, metavar="N", help="steps between those frames" + default)


def history_options(history: int, delta: int) -> dict[str, Any]:
    """The env options that --history and --delta stand for."""
    if whole_number("--history", history):
        return {"history_length": history, "delta": whole_number("--delta", delta, 1)}
    if delta != 1:
        raise ValueError("--delta spaces the frames of a history. Give --history too.")
    return {}


def fitted_preset(preset: str, encoders: Iterable[Encoder], history: object) -> Any:
    """`preset`, moved to [0, 1] if it is signed and that is needed: no flag can add a stage."""
    need_unit = history or not all(encoder.any_range for encoder in encoders)
    return [preset, Rescale()] if need_unit and preset in ("ram", "rgb80") else preset


def named_encoder(word: str, time: float) -> Encoder:
    """The built-in encoder that `word` names: rankorder, rank-order or RankOrderEncoder."""
    plain = word.lower().replace("-", "").replace("_", "").removesuffix("encoder")
    return _BY_WORD[one_of("The encoder", plain, _BY_WORD)](time)


def check_output(path: Path) -> None:
    """Refuse a path that cannot be written, before the work that it would lose."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent} to write {path.name} into. Make it.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"There is no permission to write {path}. Give another path.")


def check_picture(path: Path) -> None:
    """`check_output`, for a file that Matplotlib is to write."""
    endings = [f".{kind}" for kind in FigureCanvasBase.get_supported_filetypes()]
    one_of("A picture's ending", path.suffix.lower(), endings)
    check_output(path)
