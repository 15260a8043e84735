"""`spikeenv.fit_stages`: ordinary stages whose numbers come from play."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Array, Env
from spikeenv._core.arguments import flag, whole_number
from spikeenv._core.nested import ArraySpace, leaves, part_at, part_name
from spikeenv._core.progress import progress_bar
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.spaces import as_box, bounds_of, is_binary, within_unit
from spikeenv._core.warning import warn
from spikeenv._envs.action_reader import ActionReader
from spikeenv._envs.policies import Policy, checked_policy, chooser
from spikeenv._envs.rollout import SpikingEnv, frames_of, play_with_spikes
from spikeenv._frames.misfits import FIX, misfit
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.tuned import tuned_preprocess
from spikeenv._inspect.outliers import LARGEST, without_outliers
from spikeenv._wrappers.conform import Conform
from spikeenv._wrappers.emulator import atari_of, observations_are_wrapped
from spikeenv._wrappers.stack import plain_env
from spikeenv.preprocess import Axes, OneHot, Population, Rescale, Stage
from spikeenv.preprocess._axes import ChannelsFirst, likeliest_order

_TAIL = 0.001  # the share of values beyond each end of a range, before the margin
_MARGIN = 0.25  # of that range, at each end
_FAINT = 8  # a channel's span goes so often into the picture's, as colour's does into depth's
_MOST_SYMBOLS = 32
_FEWEST_UNITS = 16
_MOST_ONE_HOT = 2**16
_SMALLEST_PICTURE = 16  # rows and columns
_SMALLEST_SCREEN = 32  # from here on, bytes are taken for a dim picture and not for a board
_KEPT_VALUES = 2**23  # of one part; of a larger one, only every n-th observation is kept


def fit_stages(
    env: Any,
    *,
    steps: int = 5000,
    policy: Policy | None = None,
    seed: int = 0,
    fields: int = 10,
    progress: bool = True,
) -> Any:
    """Play, and return a value for `preprocess=`: a list of stages, or a dict of them for parts.

    Continuous values get a range from their quantiles, clipped, and then receptive fields. A few
    whole values get one-hot units, with room for more. Pictures stay pictures. Parts that are no
    numbers are left out, with a warning that names them.

    Args:
        env: An id, an env, or a function that makes one.
        steps: The number of observations to fit on.
        policy: A function from what `env` observes to an action, or None for random play.
        fields: The receptive fields of each continuous value.

    >>> fit_stages("Blackjack-v1", steps=10, progress=False)[2]
    [OneHot(n=None, low=0, clip=False)]
    """
    steps, seed = whole_number("steps", steps, 2), whole_number("seed", seed)
    fields, policy = whole_number("fields", fields, 2), checked_policy(policy)
    with ExitStack() as stack:
        env = _opened(stack, env)
        plain = frames_of(env).env if isinstance(env, SpikingEnv) else env
        is_screen = len(plain.observation_space.shape or ()) > 1 and atari_of(plain) is not None
        if is_screen and not observations_are_wrapped(plain):
            return ["binary"] if (row := tuned_preprocess(plain)) == "auto" else row
        parts = _numeric_parts(plain.observation_space)
        played = _observations(env, steps, seed, policy)
        shown = progress_bar(played, "fitting", steps, disable=not flag("progress", progress))
        with seeded_globals(seed):
            samples = _samples(parts, shown, steps)
    fitted: dict[Any, Any] = {}
    for (path, leaf), sample in zip(parts, samples, strict=True):
        stages, owner = _stages_for(leaf, sample, fields), fitted
        if not path:
            return stages
        for key in path[:-1]:
            owner = owner.setdefault(key, {})
        owner[path[-1]] = stages
    return fitted


def _opened(stack: ExitStack, source: Any) -> Env:
    """The env to play. `stack` closes it if it is made here."""
    if isinstance(source, gymnasium.vector.VectorEnv):
        raise TypeError("fit_stages plays one env, not a batch. Give its id, or one such env.")
    env = source() if callable(source) else source
    env = env if isinstance(env, SpikingEnv) else plain_env(env, FrameOptions())
    return env if env is source else stack.enter_context(env)


def _observations(env: Env, count: int, seed: int, policy: Policy | None) -> Iterator[Any]:
    """Raw observations, over as many episodes as `count` takes."""
    if isinstance(env, SpikingEnv):
        env._alarm._may_raise = False  # its error advises this very call
        frames = frames_of(env)
        return (frames.reading for _ in play_with_spikes(env, count, seed, policy))
    env.action_space.seed(seed)
    read, choose = ActionReader(env.action_space).one, policy and chooser(policy)
    acting = choose and (lambda observation, info: read(choose(observation, info)))
    return (observation for observation, _ in play_with_spikes(Conform(env), count, seed, acting))


def _numeric_parts(space: Space[Any]) -> list[Any]:
    arrays = [(path, leaf) for path, leaf in leaves(space) if isinstance(leaf, ArraySpace)]
    others = [part_name(path) for path, leaf in leaves(space) if not isinstance(leaf, ArraySpace)]
    if not (parts := [(path, leaf) for path, leaf in arrays if 0 not in (leaf.shape or ())]):
        raise ValueError(
            f"Observations from {space} hold no array of numbers. Give preprocess a function that "
            "makes one."
        )
    if others:
        warn(f"fit_stages leaves out what is no array of numbers: {', '.join(others)}.")
    return parts


def _samples(parts: list[Any], observations: Any, count: int) -> list[Array]:
    """For each part, its values `(N, ...)`."""
    strides = [
        min(-(-count * math.prod(leaf.shape) // _KEPT_VALUES), -(-count // 20)) for _, leaf in parts
    ]
    kept: list[list[Array]] = [[] for _ in parts]
    for step, observation in enumerate(observations):
        try:
            for (path, leaf), stride, own in zip(parts, strides, kept, strict=True):
                if step % stride == 0:
                    own.append(np.array(part_at(observation, path)).reshape(leaf.shape))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{misfit(parts, observation)} {FIX}") from error
    samples = [np.array(own) for own in kept]
    for (path, _), sample in zip(parts, samples, strict=True):
        if sample.dtype.kind not in "biuf" or np.isnan(sample.max()):
            raise ValueError(f"{part_name(path)} holds NaN, or no numbers. Fix that in the env.")
        if not (np.abs(sample) <= LARGEST).any():
            raise ValueError(
                f"{part_name(path)} has no range: all its values are infinite, or beyond "
                f"{LARGEST:g}. Fix that in the env."
            )
    return samples


def _stages_for(space: Space[Any], sample: Array, fields: int) -> list[Stage]:
    """The stages for one part, from its values `(N, ...)`."""
    box: Any = as_box(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and (
        (box.high - box.low).max() < _MOST_ONE_HOT
    ):
        return [OneHot()]
    axes: list[Stage] = [Axes(likeliest_order(box.shape))] if len(box.shape) in (3, 4) else []
    layout = axes[0] if axes else ChannelsFirst()
    side = min(layout.output_space(box).shape[1:], default=0)
    is_picture = side >= (1 if np.uint8 in (sample.dtype, box.dtype) else _SMALLEST_PICTURE)
    is_screen = box.dtype == np.uint8 and side >= _SMALLEST_SCREEN
    kind = sample.dtype.kind
    is_whole = kind != "f" or ((sample != sample[0]).any() and (sample == sample.round()).all())
    if not (is_whole and float(sample.max()) - float(sample.min()) < _MOST_SYMBOLS):
        sample = without_outliers(sample, pooled=is_picture)
    lowest, highest = float(sample.min()), float(sample.max())
    declared = [np.broadcast_to(bound, box.shape) for bound in bounds_of(box)]
    least, most = declared[0].min(), declared[1].max()
    fits = least <= lowest and highest <= most
    if is_whole and fits and (is_binary(box) or within_unit(box)):
        return axes
    if is_whole and highest - lowest < _MOST_SYMBOLS and not is_screen:
        ends = (np.ceil(least), np.floor(most)) if fits else (-np.inf, np.inf)
        return [*axes, _one_hot(int(lowest), int(highest), *ends)]
    if is_picture:
        if axes and box.dtype != np.uint8 and (own := _by_channel(layout.bind(box).apply(sample))):
            return [*axes, own]
        fills_declared = fits and 2 * (highest - lowest) >= most - least
        if kind == box.dtype.kind and (fills_declared or (is_screen and lowest == highest)):
            return [*axes, Rescale()]
        return [*axes, Rescale(*rounded(lowest, highest))]
    low, high = _ranges(layout.bind(box).apply(sample), *map(layout.apply, declared))
    return [*axes, Rescale(low, high), Population(fields)]


def _by_channel(pictures: Array) -> Rescale | None:
    """A range for each channel of `(N, C, H, W)`, if some would be lost in a shared one."""
    channels = (without_outliers(channel, pooled=True) for channel in pictures.swapaxes(0, 1))
    ends = np.array([(channel.min(), channel.max()) for channel in channels])
    spans = np.ptp(ends, axis=1)
    if not (_FAINT * spans[spans > 0] < np.ptp(ends)).any():
        return None
    return Rescale(*zip(*(rounded(*pair) for pair in ends), strict=True))


def _one_hot(lowest: int, highest: int, declared_low: float, declared_high: float) -> OneHot:
    """Units for the symbols seen and for half as many again, within those that are declared."""
    low = max(0 if 0 <= lowest < _FEWEST_UNITS else lowest - 4, declared_low)
    units = max(_FEWEST_UNITS, math.ceil(1.5 * (highest - low + 1)))
    return OneHot(int(min(units, declared_high - low + 1)), low=int(low), clip=True)


def _ranges(sample: Array, declared_low: Array, declared_high: Array) -> tuple[Array, Array]:
    """A low and a high for each element of `sample`, `(N, ...)`."""
    values = sample.astype(np.float64)
    least, low, high, most = np.quantile(values, [0, _TAIL, 1 - _TAIL, 1], axis=0)
    is_rare = low == high  # such as a contact force, or a flag
    low, high = np.where(is_rare, least, low), np.where(is_rare, most, high)
    # Of a value that never moved, only its declared range says anything.
    width = np.where(np.isfinite(declared_high - declared_low), declared_high - declared_low, 1)
    margin = np.where(low == high, width, _MARGIN * (high - low))
    low = np.maximum(low - margin, np.where(declared_low <= least, declared_low, -np.inf))
    high = np.minimum(high + margin, np.where(declared_high >= most, declared_high, np.inf))
    ends = np.array([rounded(*pair) for pair in zip(low.flat, high.flat, strict=True)])
    return ends[:, 0].reshape(low.shape), ends[:, 1].reshape(low.shape)


def rounded(low: float, high: float) -> tuple[float, float]:
    """The ends to three digits of their distance, so that they are short to read and to paste."""
    if high - low < 1 / LARGEST:
        high = low + max(1, abs(low) / 1000)
    digits = 2 - math.floor(math.log10(high - low))
    return round(float(low), digits) + 0.0, round(float(high), digits) + 0.0
