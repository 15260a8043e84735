"""All that the explorer's controls have chosen, and what each encoder makes of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from spikeenv import stats
from spikeenv._core.aliases import Array
from spikeenv._inspect.diagnose import FEWEST_STEPS, diagnose
from spikeenv._measure.fidelity import fidelity
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.pairing import lost_events
from spikeenv.encoders import Encoder
from spikeenv.plot._explorer.clip import Clip
from spikeenv.plot._explorer.sources import Source
from spikeenv.plot._neurons import Region
from spikeenv.plot._raster import train_of
from spikeenv.plot._raster_panel import compact

SPIKES, DECODED = FRAME_VIEWS = ("spikes", "decoded")
RASTER, POPULATION_RATE, INTERVALS = CHARTS = ("raster", "population rate", "intervals")
_ONLY_CHANGES = (
    "the recording holds only what its temporal stage gave, so the fidelity is of that, and "
    "nothing is diagnosed. Open the env to see what the stage loses."
)


class Trial:
    """One encoder on one clip. The slow figures are None until `measure` has found them.

    Attributes:
        fidelity: The share of the signal's variance that a fitted decoder recovers.
        findings: What the spikes lose, in words.
        failures: What went wrong in finding those two, by what was sought.
    """

    def __init__(self, clip: Clip, encoder: Encoder, max_prob: float) -> None:
        self.clip, self.encoder = clip, encoder
        self.codec = SpikeCodec(clip.space, encoder, max_prob=max_prob)
        self._lost_events = lost_events(clip.temporal, self.codec)
        self.fidelity: float | None = None
        self.findings: list[str] | None = None
        self.failures: dict[str, Exception] = {}

    def measure(self, source: Source, choice: str) -> None:
        """Find the fidelity and the findings, of a clip that `source` gave for `choice`."""
        clip = self.clip
        try:
            frames = clip.frames * np.float32(self.codec.max_prob)
            signal = clip.before.frames if clip.before else None
            fit = fidelity(self.encoder, frames, signal=signal, first=clip.first, seed=source.seed)
            self.fidelity = fit.r2[0]
        except Exception as error:  # the picture is still right without it
            self.fidelity, self.failures["fidelity"] = np.nan, error
        findings = [self._lost_events] if self._lost_events else []
        if source.hides_signal:
            self.findings = [*findings, _ONLY_CHANGES]
            return
        try:
            with source.env_with(choice, clip.temporal, self.encoder) as env:
                steps = max(len(clip.frames), FEWEST_STEPS)
                found = diagnose(env, steps=steps, seed=source.seed, progress=False)
            findings += map(str, found)
        except Exception as error:
            self.failures["findings"] = error
        self.findings = findings


class Response:
    """A trial's spikes for one step.

    Attributes:
        train: `(T, N)`; bool, unless it is analog.
    """

    def __init__(self, trial: Trial, step: int) -> None:
        self.trial, self.step, self.encoder = trial, step, trial.encoder
        frame = trial.clip.frames[step]
        self._spikes = train_of(trial.codec, frame, int(trial.clip.keys[step]))
        if not np.isfinite(self._spikes).all():
            raise ValueError(f"{type(self.encoder).__name__} gave NaN or infinity for this frame.")
        self.train, self.frame = compact(self._spikes), frame * np.float32(trial.codec.max_prob)

    @cached_property
    def counts(self) -> Array:
        """`(N,)`: each neuron's spikes. Of an analog code, each value that is not 0 counts."""
        counts: Array = np.count_nonzero(self.train, axis=0)
        return counts

    @cached_property
    def decoded(self) -> Array:
        """The encoder's own estimate of the frame."""
        spikes = torch.from_numpy(self._spikes).reshape(1, -1, *self.frame.shape)
        return self.encoder.decode(spikes)[0].numpy(force=True)

    @cached_property
    def error(self) -> float:
        """The RMS error of that estimate."""
        return float(stats.reconstruction_error(self.frame[None], self.decoded[None])[0])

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
    responses: list[Response]
    region: Region | None
    time: float
    frame_view: str
    chart: str

    @cached_property
    def picked(self) -> Array:
        """The numbers of the picked neurons, or of all."""
        return self.clip.neurons.inside(self.region)

    def place(self) -> str:
        """The step and its episode, in words."""
        begins = " begins" if self.clip.first[self.step] else ""
        return f"step {self.step}, episode {self.clip.episode_of(self.step)}{begins}"

    def titles(self) -> list[str]:
        """Each encoder's letter and class."""
        names = (type(response.encoder).__name__ for response in self.responses)
        return [f"{letter}: {name}" for letter, name in zip("AB", names, strict=False)]

    def figures(self, response: Response) -> tuple[str, str]:
        """An encoder's spikes and its fidelity, in words."""
        total, r2 = int(response.counts.sum()), response.trial.fidelity
        rate = 1000 * total / len(response.counts) / response.encoder.time
        spikes = f"{total:,} spikes, {rate:{',.0f' if rate >= 100 else '.3g'}} Hz"
        if response.train.dtype != bool:
            spikes = f"{total:,} analog values"
        if self.region:
            spikes += f"; {int(response.counts[self.picked].sum()):,} from those picked"
        share = "…" if r2 is None else "unknown" if np.isnan(r2) else f"{r2:.2f}"
        return spikes, f"fidelity {share}; error in this frame {response.error:.3f}"

    def moment(self, response: Response) -> str:
        """What an encoder is doing at the present time, in words."""
        tick = response.tick_at(self.time)
        if tick >= len(response.train):
            return f"its window ended at {response.encoder.time:g} ms"
        firing = np.count_nonzero(response.train[tick])
        return f"at {tick * response.encoder.dt:g} ms: {firing:,} firing"

    def in_words(self) -> str:
        """The picture, for those who cannot see it."""
        each = zip(self.titles(), self.responses, strict=True)
        lines = ["; ".join([title, *self.figures(r), self.moment(r)]) for title, r in each]
        return ". ".join([self.place(), *lines])
