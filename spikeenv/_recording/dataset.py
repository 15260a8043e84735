"""A recording as a torch Dataset."""

import dataclasses
import operator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, whole_number
from spikeenv._core.describe import differences
from spikeenv._core.limits import check_size
from spikeenv._recording.description import codec_of
from spikeenv._recording.header import RecordingError, malformed
from spikeenv._recording.shard import Shard, shard_paths
from spikeenv._spikes.windows import refuse_short_window

_COLUMNS = {"keys": "key", "actions": "action", "rewards": "reward", "raw_rewards": "raw_reward"}
HOW_TO_JOIN = (
    "To join runs, keep each in its own file or folder, and add them: Recording(a) + Recording(b)."
)


class Recording(Dataset[dict[str, torch.Tensor]]):
    """The steps of a file or a folder of shards, with their spikes made again on demand.

    A step is an observation, the action chosen on seeing it, and the reward and ending that came
    of that action. An item is a dict of tensors: `spikes` `(T, ...)` and all that `read` gives.
    With `window`, each has a leading axis of that length.

    Args:
        path: What `record` wrote.
        encoder: An encoder to use in place of the recorded one.
        window: Make each item this many steps in a row, all of one episode.
        stride: The steps from one item's start to the next one's, within an episode.
        with_next: Add `next_spikes`, `next_frames` and `next_keys`: the observation after each
            step, which at an ending is the episode's last.
        dtype: That of the spikes; by default the recorded env's.

    Attributes:
        codec: The `SpikeCodec` that makes the spikes, batch axis first and on the CPU.
        config: The env's configuration as plain data; `config["env"]` is its id.
        action_meanings: The name of each discrete action, or None.
        steps: The number of steps, which is `len` unless there is a window or a stride.
        episode_lengths, episode_seeds: `(episodes,)`: the steps of each, and its game's seed.
        complete: False if the run that wrote it has not played all that it was asked for, or
            if its rows end in mid-game.

    >>> _ = spikeenv.record("CartPole-v1", "poles.h5", spikeenv.encoders.RegularEncoder(8))
    >>> Recording("poles.h5", window=5)[0]["spikes"].shape
    torch.Size([5, 8, 4])
    """

    def __init__(
        self,
        path: str | PathLike[str],
        encoder: Any = None,
        *,
        window: int | None = None,
        stride: int = 1,
        with_next: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._window = None if window is None else whole_number("window", window, 1)
        self._stride = whole_number("stride", stride, 1)
        self._with_next = flag("with_next", with_next)
        self.path = Path(path).expanduser()
        self._shards = shards = open_shards(self.path)
        description = shards[0].header.description
        try:
            codec = codec_of(description)
            self.config: dict[str, Any] = description["config"]
            self._name = str(self.config["env"])
            meanings = description["actions"]["meanings"]
            self.action_meanings = None if meanings is None else tuple(map(str, meanings))
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise malformed(self.path, error) from error
        changes = {"encoder": encoder, "dtype": dtype}
        self.codec = dataclasses.replace(
            codec, **{name: value for name, value in changes.items() if value is not None}
        )
        if encoder is not None and not codec._carried:
            refuse_short_window(self.codec.encoder, codec.frame_space, codec.max_prob)

        self.episode_lengths = lengths = np.concatenate([shard.lengths for shard in shards])
        self.episode_seeds = np.concatenate([shard.seeds for shard in shards])
        self.steps = int(lengths.sum())
        has_every_game = len(np.unique(self.episode_seeds)) >= planned_games(shards)
        self.complete = has_every_game and not any(shard.ends_in_mid_game for shard in shards)
        # For each episode: its shard, and where it starts among rows, steps and items.
        self._shard_of = np.repeat(np.arange(len(shards)), [len(s.lengths) for s in shards])
        self._first_row = np.concatenate([_starts(shard.lengths + 1)[:-1] for shard in shards])
        self._first_step = _starts(lengths)
        longest = int(lengths.max(initial=0))
        if self._window is not None and self._window > longest:
            raise ValueError(
                f"window={self._window} is longer than every episode: the longest has {longest} "
                "steps. Use a shorter window."
            )
        self._first_item = _starts(((lengths - (self._window or 1)) // self._stride + 1).clip(0))
        is_another = description["spikes"]["built_in"] and codec.encoder != self.codec.encoder
        if is_another and not self.codec.encoder.analog:
            self._refuse_silence()

    def _refuse_silence(self) -> None:
        """Frames recorded for one encoder need not be scaled for another."""
        first = self.read(0, 100)
        frames, pairs = first["frames"], zip(first["frames"], first["keys"], strict=True)
        changes = (frames != frames[:1]).any()
        if changes and not any(self.codec.encode(f[None], [key]).any() for f, key in pairs):
            raise ValueError(
                f"The frames of {self.path} change, but are too faint for {self.codec.encoder} to "
                "fire. Record again with that encoder, which gets an input that suits it."
            )

    def __len__(self) -> int:
        return int(self._first_item[-1])

    def __getitem__(self, index: Any) -> dict[str, torch.Tensor]:
        if isinstance(index, slice):
            raise TypeError("A Recording takes one index. For many steps, use read(start, stop).")
        place = operator.index(index)
        if not -len(self) <= place < len(self):
            raise IndexError(f"Index {place} is outside a recording of {len(self)} items.")
        episode, item = _locate(self._first_item, place % len(self))
        arrays = self._columns([(episode, item * self._stride, self._window or 1)])
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for prefix in ("", "next_") if self._with_next else ("",):
            frames, keys = arrays[f"{prefix}frames"], arrays[f"{prefix}keys"]
            tensors[f"{prefix}spikes"] = self.codec.encode(frames, keys)
        for name in ("rewards", "raw_rewards"):
            tensors[name] = tensors[name].float()
        return tensors if self._window else {name: value[0] for name, value in tensors.items()}

    def read(self, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        """The N steps that the slice `start:stop` selects, whatever the window, as NumPy arrays.

        They are `frames` (float32 `delta_obs`, `(N, ...)`), `actions` `(N, ...)`, and `keys`,
        `rewards`, `raw_rewards`, `terminated`, `truncated`, `first` and `episode`, each `(N,)`.
        """
        at, end, _ = slice(start, stop).indices(self.steps)
        values = int(np.prod(self.codec.frame_space.shape))
        check_size("The frames", {"steps": max(end - at, 0), "values": values}, 4)
        stretches = []
        while at < end:
            episode, step = _locate(self._first_step, at)
            count = min(end, int(self._first_step[episode + 1])) - at
            stretches.append((episode, step, count))
            at += count
        return self._columns(stretches)

    def _columns(self, stretches: list[tuple[int, int, int]]) -> dict[str, Array]:
        """The arrays for stretches given as (episode, first step, number of steps)."""
        rows = self._rows(stretches)
        episodes, _, counts = np.array(stretches, np.int64).reshape(-1, 3).T
        arrays = {
            "frames": self.codec.unpack(rows["frame"]),
            **{name: rows[column].copy() for name, column in _COLUMNS.items()},
            "terminated": rows["terminated"] != 0,
            "truncated": rows["truncated"] != 0,
            "first": rows["step"] == 0,
            "episode": episodes.repeat(counts),
        }
        if self._with_next:
            rows = self._rows([(episode, step + 1, count) for episode, step, count in stretches])
            arrays["next_frames"] = self.codec.unpack(rows["frame"])
            arrays["next_keys"] = rows["key"].copy()
        return arrays

    def _rows(self, stretches: list[tuple[int, int, int]]) -> Array:
        data = b"".join(
            self._shards[self._shard_of[episode]].read(int(self._first_row[episode]) + step, count)
            for episode, step, count in stretches
        )
        return np.frombuffer(data, self._shards[0].header.row)

    def __repr__(self) -> str:
        state = "" if self.complete else ", incomplete"
        counts = f"{len(self.episode_lengths):,} episodes, {self.steps:,} steps{state}"
        return f"<Recording of {self._name} at {self.path}: {counts}>"


def open_shards(path: Path) -> list[Shard]:
    """The file at `path`, or the shards in that folder, which must be of one run."""
    paths = shard_paths(path) if path.is_dir() else [path]
    if not paths:
        hint = f" Name one of its files. {HOW_TO_JOIN}" if any(path.glob("*.h5")) else ""
        raise RecordingError(
            f"{path} is not a spikeenv recording: the folder has no shard-NNNNNNNNN.h5.{hint}"
        )
    shards = [Shard(one) for one in paths]
    last_seed = -1
    for shard in shards:
        for difference in differences(shards[0].header.description, shard.header.description):
            raise RecordingError(
                f"{shard.path} is from another run than {paths[0].name}: {difference}. "
                f"{HOW_TO_JOIN}"
            )
        if len(shard.seeds):
            if shard.seeds[0] <= last_seed:
                raise RecordingError(f"{shard.path} repeats another shard's games. Move it out.")
            last_seed = shard.seeds[-1]
    return shards


def planned_games(shards: list[Shard]) -> int:
    """The games that their run was asked for. If it was made longer, the later shards say so."""
    return max(shard.header.planned for shard in shards)


def _starts(counts: Array) -> Array:
    """Where runs of these lengths start, and last where they end."""
    return np.concatenate([[0], counts.cumsum()])


def _locate(starts: Array, place: int) -> tuple[int, int]:
    """The run that holds `place`, and the place within it."""
    run = int(starts.searchsorted(place, "right")) - 1
    return run, place - int(starts[run])
