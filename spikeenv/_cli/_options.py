"""What the commands that play and encode share."""

import argparse
import importlib
import io
import re
import runpy
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from spikeenv._core.arguments import one_of, whole_number
from spikeenv._core.outputs import check_output, write_picture
from spikeenv._core.spaces import is_binary, within_unit
from spikeenv._envs.rollout import frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._inspect.fit import fit_stages
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder, PoissonEncoder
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
        add("--preprocess", nargs="+", metavar="PRESET", help="presets, or fit (default tuned)")
    else:
        usual = " (default regular; poisson on Atari's binary frames, from --time 100 on)"
        add("--encoder", metavar="NAME", help=words + usual)
        add("--preprocess", default="tuned", metavar="PRESET", help="a preset, or fit" + default)
    add("--time", type=float, default=time, metavar="MS", help="spike time a frame" + default)
    usual = " (default 1 for Atari screens, else 0)" if history is None else default
    add(
        "--history",
        type=int,
        default=history,
        metavar="N",
        help="frames in the delta history, or 0 for none" + usual,
    )
    add("--delta", type=int, default=1, metavar="N", help="steps between those frames" + default)
    add_carry_option(parser)


def add_carry_option(parser: argparse.ArgumentParser) -> None:
    """The flag for `carry=True`."""
    meaning = "input neurons live on from one observation to the next"
    parser.add_argument("--carry", action="store_true", help=meaning)


def env_arguments(arguments: argparse.Namespace) -> tuple[Encoder, dict[str, Any]]:
    """The encoder and the env's options, from the flags that `add_env_options` adds for one env."""
    time, history = arguments.time, arguments.history
    encoder = named_encoder(arguments.encoder or "regular", time)
    preprocess = named_preprocess(arguments.preprocess, arguments.id, [encoder], history)
    options = {"preprocess": preprocess, "carry": arguments.carry}
    with GymEnvironment(arguments.id, encoder, **options) as env:
        frames = frames_of(env).pipeline.space
        is_screen = hasattr(env.unwrapped, "ale") and len(frames.shape) > 1
    # Poisson's noise drowns graded values, but in 100 ms all lit pixels but one in 38,000 fire.
    if arguments.encoder is None and is_screen and is_binary(frames) and time >= 100:
        encoder = PoissonEncoder(time)
    if history is None:  # off the screen, so little changes in a step that differences are silent
        history = int(is_screen and within_unit(frames))
    return encoder, options | history_options(history, arguments.delta)


def add_noise_options(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    """The flags for the noise that spikes are tried under."""
    add, default = partial(parser.add_argument, nargs=nargs, type=float), " (default %(default)s)"
    add("--drop", default=0.2, metavar="P", help="chance to lose a spike" + default)
    add("--jitter", default=2.0, metavar="MS", help="sd of spike times" + default)


def named_code(option: str, name: str) -> Any:
    """The function or class that FILE.py:NAME or MODULE:NAME stands for."""
    source, _, attribute = name.rpartition(":")
    if not source:
        raise ValueError(f"{option} names your code as FILE.py:NAME or MODULE:NAME, got {name!r}.")
    if source.endswith(".py"):
        script = typed_path(source)
        sys.path.insert(0, str(script.absolute().parent))  # as for a script: its neighbours
        names = runpy.run_path(str(script))
    else:
        sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
        names = vars(importlib.import_module(source))
    if not callable(names.get(attribute)):
        raise ValueError(f"{option}: {source} has no function named {attribute!r}.")
    return names[attribute]


def number(text: str) -> float:
    """A number, also as 1e6 or 1,000,000."""
    return float(re.sub(r",(?=\d{3}(,|$))", "", text))


def count(text: str) -> int:
    """A `number` that is whole."""
    if not number(text).is_integer():
        raise ValueError(text)
    return int(number(text))


def budget(text: str) -> float:
    """A `number` among several, where 20,100 may mean two."""
    if re.search(r",[^0]", text):
        raise argparse.ArgumentTypeError(
            f"{text} may be one number or several. Leave the comma out, or put a space for it."
        )
    return number(text)


def words_in(given: list[str] | None) -> list[str]:
    """Words that came apart or joined by commas."""
    return " ".join(given or ()).replace(",", " ").split()


def history_options(history: int, delta: int) -> dict[str, Any]:
    """The env options that --history and --delta stand for."""
    if whole_number("--history", history):
        return {"history_length": history, "delta": whole_number("--delta", delta, 1)}
    if delta != 1:
        raise ValueError("--delta spaces the frames of a history. Give --history too.")
    return {}


def named_preprocess(word: str, env_id: str, encoders: Iterable[Encoder], history: object) -> Any:
    """What --preprocess stands for: "fit" or a preset, moved to [0, 1] if that is needed."""
    if word == "fit":
        return fit_stages(env_id)
    need_unit = history or not all(encoder.any_range for encoder in encoders)
    return [word, Rescale()] if need_unit and word in ("ram", "rgb80") else word


def named_encoder(word: str, time: float) -> Encoder:
    """The built-in encoder that `word` names: rankorder, rank-order or RankOrderEncoder."""
    plain = word.lower().replace("-", "").replace("_", "").removesuffix("encoder")
    return _BY_WORD[one_of("The encoder", plain, _BY_WORD)](time)


def agent_encoder(word: str, time: float) -> Encoder:
    """`named_encoder` for an agent's few time steps, in which 100 Hz would hardly fire."""
    encoder = named_encoder(word, time)
    return PoissonEncoder(time, max_rate=500) if isinstance(encoder, PoissonEncoder) else encoder


def typed_path(text: str) -> Path:
    """A path from the command line. A shell leaves the ~ in --output=~/x and in quotes as it is."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text} starts with ~ but names no home. Give it in full.") from None


def check_picture(path: Path, writer: str) -> None:
    """`check_output`, for a file that Matplotlib is to write."""
    endings = [f".{kind}" for kind in FigureCanvasBase.get_supported_filetypes()]
    one_of("A picture's ending", path.suffix.lower(), endings)
    trial = Figure(figsize=(1, 1))
    trial.suptitle("text")
    try:  # some formats need more than Matplotlib, as .pgf needs TeX
        trial.savefig(io.BytesIO(), format=path.suffix[1:])
    except (RuntimeError, ValueError, KeyError, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Matplotlib cannot write {path.name} here: {cause}. Give another ending, as .png."
        ) from error
    check_output(path, writer)


def save_figure(figure: Figure, path: Path, writer: str, **options: Any) -> None:
    """Write `figure` in the format that `path` names, so that `writer` may replace it later."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:], **options)
    write_picture(path, content.getvalue(), writer)
