"""All that the explorer's controls have chosen, and what each encoder makes of it."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from spikeenv import stats
from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._core.warning import SpikeWarning
from spikeenv._inspect.diagnose import FEWEST_STEPS, diagnose
from spikeenv._measure.fidelity import fidelity
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv.encoders import Encoder
from spikeenv.plot._clip import Clip, Frames, temporal_name
from spikeenv.plot._explorer.outputs import error_text
from spikeenv.plot._explorer.sources import Source
from spikeenv.plot._frame_panel import moment_of
from spikeenv.plot._meaning import through
from spikeenv.plot._neurons import Neurons, Region
from spikeenv.plot._raster_panel import train_of
from spikeenv.plot._spikes import interval_histogram, population_rate, raster
from spikeenv.temporal._chain import BoundChain, Temporal

SPIKES, DECODED = FRAME_VIEWS = ("spikes", "decoded")
RASTER = "raster"
CHARTS = {RASTER: raster, "population rate": population_rate, "intervals": interval_histogram}


def with_temporal(clip: Clip, stage: Temporal) -> Clip:
    """What an env would have given with this temporal stage in place of the clip's own."""
    before = clip.preprocessed
    if stage is None or stage is clip.temporal:
        return replace(clip, temporal=stage, frames=clip.frames if stage else before)
    chain = BoundChain(stage, before.space)
    space = chain.spaces[-1]
    check_size("The frames", {"steps": len(clip.keys), "values": math.prod(space.shape)}, 4)
    neurons = Neurons(space.shape, through(chain.traced, before.neurons.meanings))
    frames = Frames(chain._run(before.values, clip.first), space, neurons)
    return replace(clip, temporal=stage, frames=frames)


class Trial:
    """One encoder on one clip. The slow figures are None until `measure` has found them.

    Attributes:
        r2: The share of the preprocessed frames' variance that a fitted decoder recovers.
        findings: What the spikes lose, in words.
    """

    def __init__(
        self, source: Source, choice: str, clip: Clip, encoder: Encoder, carry: bool
    ) -> None:
        """`source` gave the `clip` for `choice`. What its env would refuse is refused."""
        self.source, self._choice, self.clip = source, choice, clip
        given = source.as_option(encoder)
        self.options = {"encoder": given, "temporal": clip.temporal, "carry": carry}
        with warnings.catch_warnings(record=True, action="always", category=SpikeWarning) as warned:
            self.codec, self.coded = source.coded(choice, clip, **self.options)
        self._doubts = [str(one.message) for one in warned if one.category is SpikeWarning]
        self.r2: float | None = None
        self.findings: list[str] | None = None

    def measure(self) -> None:
        """Find the R² and the findings."""
        source, clip, encoder, self.r2 = self.source, self.clip, self.codec.encoder, np.nan
        findings = [*self._doubts, *filter(None, [source.undiagnosed])]
        try:
            # One decoder cannot read parts that are coded differently.
            is_by_part = isinstance(encoder, PartEncoders) or isinstance(clip.temporal, dict)
            if not (source.hides_input or is_by_part):
                self.r2 = fidelity(
                    encoder,
                    clip.frames.values * np.float32(self.codec.max_prob),
                    signal=clip.preprocessed.values if clip.temporal else None,
                    first=clip.first,
                    seed=source.seed,
                    carry=self.options["carry"],
                ).r2[0]
            if not source.undiagnosed:
                with source.env_with(self._choice, **self.options) as env:
                    steps = max(len(clip.keys), FEWEST_STEPS)
                    found = diagnose(env, steps=steps, seed=source.seed, progress=False)
                findings += map(str, found)
        except Exception as error:  # the picture is still right without them
            findings.append(f"not measured. {error_text(error)}")
        self.findings = findings or ["nothing is silent, saturated, clipped or coarse."]


class Response:
    """A trial's spikes for one step.

    Attributes:
        train: `(T, N)`; bool, unless it is analog.
        repeats: Whether the encoder gave the same train when it was asked again.
        decoded, error: The encoder's own estimate of the `frame`, and its RMS error.
    """

    def __init__(self, trial: Trial, step: int) -> None:
        self.trial, self.encoder, codec = trial, trial.codec.encoder, trial.codec
        frame, key = trial.clip.frames.values[step], int(trial.clip.keys[step])
        self.train, again = (train_of(codec, trial.coded[step], key) for _ in range(2))
        self.frame = frame if trial.source.hides_input else frame * codec.max_prob
        self.repeats = np.array_equal(self.train, again)
        window = torch.from_numpy(self.train).float().reshape(1, -1, *frame.shape)
        self.decoded = self.encoder.decode(window)[0].numpy(force=True)
        self.error = float(stats.reconstruction_error(self.frame[None], self.decoded[None])[0])

    def tick_at(self, time: float) -> int:
        """The time step that is under way after `time` ms; T or more once the window is over."""
        return int(time / self.encoder.dt + 1e-6)


@dataclass(frozen=True)
class Scene:
    """What is on screen: one step of a clip, `time` ms into the windows of one or two encoders."""

    source: Source
    choice: str
    clip: Clip
    carry: bool
    step: int
    responses: tuple[Response, ...]
    region: Region | None
    time: float
    frame_view: str
    chart: str

    @cached_property
    def picked(self) -> Array:
        """The numbers of the picked neurons, or of all."""
        return self.clip.frames.neurons.inside(self.region)

    def place(self) -> tuple[str, str]:
        """The step with its episode, and the env with its stages, in words."""
        clip, begins = self.clip, " begins" if self.clip.first[self.step] else ""
        episode = self.source.first_episode + clip.first[1 : self.step + 1].sum()
        temporal = f", {temporal_name(clip.temporal)}" if clip.temporal else ""
        stages = f"{self.source.name}, preprocess: {self.choice}{temporal}" + ", carry" * self.carry
        return f"step {self.step}, episode {episode}{begins}", stages

    def titles(self) -> dict[str, Response]:
        """Each response, by its encoder's letter and class."""
        each = zip("AB", self.responses, strict=False)
        return {f"{letter}: {type(one.encoder).__name__}": one for letter, one in each}

    def figures(self, response: Response) -> tuple[str, str]:
        """An encoder's spikes and how much they hold, in words."""
        train, r2 = response.train, response.trial.r2
        total = np.count_nonzero(train)
        rate = 1000 * total / train.shape[1] / response.encoder.time
        spikes = f"{total:,} spikes, {rate:{',.0f' if rate >= 100 else '.3g'}} Hz"
        if train.dtype != bool:
            spikes = f"{total:,} analog values"
        if self.region:
            spikes += f"; {np.count_nonzero(train[:, self.picked]):,} from those picked"
        if self.source.hides_input:
            return spikes, "its input was not recorded"
        share = "…" if r2 is None else "unknown" if np.isnan(r2) else f"{r2:.2f}"
        return spikes, f"pooled input R² {share}; error here {response.error:.3f}"

    def in_words(self) -> str:
        """The picture, for those who cannot see it."""
        lines = list(self.place())
        for title, one in self.titles().items():
            moment = moment_of(one.train, one.encoder.dt, one.tick_at(self.time))
            lines.append("; ".join([title, *self.figures(one), moment]))
        return ". ".join(lines)
