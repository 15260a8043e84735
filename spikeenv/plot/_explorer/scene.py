"""All that the explorer's controls have chosen, and what each encoder makes of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from spikeenv import stats
from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._inspect.diagnose import FEWEST_STEPS, diagnose
from spikeenv._measure.fidelity import fidelity
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.pairing import lost_events
from spikeenv.encoders import Encoder
from spikeenv.plot._clip import Clip
from spikeenv.plot._explorer.outputs import error_text
from spikeenv.plot._explorer.sources import Source
from spikeenv.plot._frame_panel import moment_of
from spikeenv.plot._neurons import Region
from spikeenv.plot._raster_panel import train_of
from spikeenv.plot._spikes import interval_histogram, population_rate, raster
from spikeenv.temporal._chain import BoundChain, Temporal

SPIKES, DECODED = FRAME_VIEWS = ("spikes", "decoded")
RASTER = "raster"
CHARTS = {RASTER: raster, "population rate": population_rate, "intervals": interval_histogram}
_ONLY_CHANGES = (
    "the recording holds only what its temporal stage gave, so the input R² is of that, and "
    "nothing is diagnosed. Open the env to see what the stage loses."
)


def through(clip: Clip, stage: Temporal) -> Clip:
    """What an env would have given with this temporal stage in place of the clip's own."""
    before = clip.preprocessed
    if stage is None or stage is clip.temporal:
        return replace(clip, temporal=stage, frames=clip.frames if stage else before)
    chain = BoundChain(stage, before.space)
    space = chain.spaces[-1]
    check_size("The frames", {"steps": len(clip.keys), "values": math.prod(space.shape)}, 4)
    outputs = chain._run(before.values, clip.first)
    return replace(clip, temporal=stage, frames=before.after(stage, outputs, space))


class Trial:
    """One encoder on one clip. The slow figures are None until `measure` has found them.

    Attributes:
        r2: The share of the preprocessed frames' variance that a fitted decoder recovers.
        findings: What the spikes lose, in words.
    """

    def __init__(self, source: Source, clip: Clip, encoder: Encoder) -> None:
        self.source, self.clip, self.encoder = source, clip, encoder
        gain = source.options.get("max_prob", 1.0)
        self.codec = SpikeCodec(clip.frames.space, encoder, max_prob=gain)
        self._lost_events = lost_events(clip.temporal, self.codec)
        self.r2: float | None = None
        self.findings: list[str] | None = None

    def measure(self, choice: str) -> None:
        """Find the R² and the findings, of a clip that the source gave for `choice`."""
        source, clip, encoder, self.r2 = self.source, self.clip, self.encoder, np.nan
        findings = [self._lost_events] if self._lost_events else []
        try:
            frames = clip.frames.values * np.float32(self.codec.max_prob)
            signal = clip.preprocessed.values if clip.temporal else None
            fit = fidelity(encoder, frames, signal=signal, first=clip.first, seed=source.seed)
            self.r2 = fit.r2[0]
            if source.hides_signal:
                findings.append(_ONLY_CHANGES)
            else:
                with source.env_with(choice, encoder=encoder, temporal=clip.temporal) as env:
                    steps = max(len(frames), FEWEST_STEPS)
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
        self.trial, self.encoder = trial, trial.encoder
        frame, key = trial.clip.frames.values[step], int(trial.clip.keys[step])
        self.train, self.frame = train_of(trial.codec, frame, key), frame * trial.codec.max_prob
        self.repeats = np.array_equal(self.train, train_of(trial.codec, frame, key))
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
        temporal = f", {type(clip.temporal).__name__}" if clip.temporal else ""
        stages = f"{self.source.name}, preprocess: {self.choice}{temporal}"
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
        share = "…" if r2 is None else "unknown" if np.isnan(r2) else f"{r2:.2f}"
        return spikes, f"pooled input R² {share}; error here {response.error:.3f}"

    def in_words(self) -> str:
        """The picture, for those who cannot see it."""
        lines = list(self.place())
        for title, one in self.titles().items():
            moment = moment_of(one.train, one.encoder.dt, one.tick_at(self.time))
            lines.append("; ".join([title, *self.figures(one), moment]))
        return ". ".join(lines)
