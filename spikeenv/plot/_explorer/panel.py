"""The explorer's widgets: controls, and a picture that follows them."""

import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.display import display

from spikeenv._core.spaces import value_range
from spikeenv._core.warning import SpikeWarning
from spikeenv.encoders import Encoder, PoissonEncoder
from spikeenv.plot._explorer import offers
from spikeenv.plot._explorer.clip import Clip
from spikeenv.plot._explorer.code import code_for
from spikeenv.plot._explorer.controls import Chooser, Menu, control, row
from spikeenv.plot._explorer.errors import error_text
from spikeenv.plot._explorer.outputs import PickableImage, Still, Words, listing, paragraph
from spikeenv.plot._explorer.picture import Picture
from spikeenv.plot._explorer.scene import CHARTS, FRAME_VIEWS, Response, Scene, Trial
from spikeenv.plot._explorer.sources import FIT, OWN, PlainSource, RecordingSource, Source
from spikeenv.plot._explorer.spelling import Variables
from spikeenv.plot._neurons import Region

_MS_A_PICTURE = 120  # while the time plays
_KEPT_TRIALS = 32


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Every change goes through `_refresh`, which redoes only the work that the change outdates."""

    def __init__(self, source: Source, encoders: list[Encoder], variables: Variables) -> None:
        super().__init__()
        self.add_class("spikeenv-explorer")
        self._source, self._variables = source, variables
        self._choices = source.choices()
        self._played: tuple[Source, str, Clip] | None = None
        self._clip: Clip | None = None
        self._trials: list[Trial] = []
        self._responses: list[Response] = []
        self._region: Region | None = None
        self._picture: Picture | None = None
        self._opens_anew, self._is_refreshing = True, True
        self._make_controls(encoders or [source.encoder or PoissonEncoder(50)])
        self._is_refreshing = False
        self._refresh()

    def _make_controls(self, encoders: list[Encoder]) -> None:
        source, changed = self._source, self._refresh
        self._origin = None  # the control that changes the source
        if isinstance(source.given, str):
            games = offers.games(source.given)
            self._origin = control("Dropdown", "game", changed, options=games, value=source.given)
        elif isinstance(source, RecordingSource):
            last = len(source.given.episode_lengths) - 1
            self._origin = control("BoundedIntText", "from episode", changed, max=last)
            self._origin.layout.width = "24ch"
        self._opened = self._origin and self._origin.value
        self._preprocess = Menu("preprocess", offers.first_choice(source, encoders), changed)
        stage = OWN if source.temporal else offers.NONE
        stages = offers.stages_by_name(source, encoders)
        self._temporal = Chooser("temporal", stages, stage, changed)
        a, b = encoders[0], encoders[-1]
        second = offers.short_name(b) if len(encoders) == 2 else offers.NONE
        for_b = {offers.NONE: None, **offers.encoders_by_name([a, b])}
        self._encoders = [
            Chooser("encoder A", offers.encoders_by_name([b, a]), offers.short_name(a), changed),
            Chooser("encoder B", for_b, second, changed),
        ]

        self._step = control("IntSlider", "step", changed, max=source.steps)
        self._tick = control("IntSlider", "time step", changed)
        self._step.layout.width = self._tick.layout.width = "400px"
        self._play = ipywidgets.Play(interval=_MS_A_PICTURE, repeat=True, show_repeat=False)
        ipywidgets.jslink((self._play, "value"), (self._tick, "value"))
        self._play.observe(changed, "playing")
        self._frame_view = control("Dropdown", "frames", changed, options=FRAME_VIEWS)
        self._chart = control("Dropdown", "chart", changed, options=CHARTS)
        self._clear = ipywidgets.Button(description="Show all neurons")
        self._clear.on_click(lambda _: self._pick(None))
        self._save = ipywidgets.Button(description="Save picture")
        self._save.on_click(self._save_picture)

        self._image, self._still = PickableImage(), Still()
        self._image.add_class("spikeenv-picture").on_msg(self._dragged)
        self._status, self._saved, self._notes, self._code = Words(), Words(), Words(), Words()
        frames = [self._origin] if self._origin else []
        self.children = [
            row(*frames, self._preprocess.widget, self._temporal.row),
            *(chooser.row for chooser in self._encoders),
            row(self._step, self._tick, self._play),
            self._status,
            self._image,
            row(self._frame_view, self._chart, self._clear, self._save, self._saved),
            self._notes,
            self._code,
            self._still.cover,
        ]

    def _ipython_display_(self) -> None:
        display({**self._repr_mimebundle_(), "text/plain": "spikeenv's explorer"}, raw=True)
        self._still.display()

    def _refresh(self, _change: object = None) -> None:
        if self._is_refreshing:  # it has moved a control itself
            return
        with self._showing_errors():
            scene = self._scene()
            self._show(scene)
            for title, response in zip(scene.titles(), scene.responses, strict=True):
                if response.trial.findings is None:
                    self._say(scene, paragraph(f"Measuring {title}…", "working"))
                    response.trial.measure(scene.source, scene.choice)
                    self._show(scene)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """An error takes the picture's place. Findings stand in for the warnings."""
        self._is_refreshing = True
        try:
            with warnings.catch_warnings(action="ignore", category=SpikeWarning):
                yield
        except (Exception, KeyboardInterrupt) as error:
            words = error_text(error)
            self._picture, self._image.layout.display = None, "none"
            self._play.playing, self._save.disabled = False, True
            self._status.show(paragraph(words, "error"))
            for place in (self._saved, self._notes, self._code):
                place.show()
            self._still.show(b"", words)
        finally:
            self._is_refreshing = False

    def _work(self, words: str) -> None:
        self._status.show(paragraph(words, "working", "stale"))

    def _scene(self) -> Scene:
        """What the controls describe. Each menu is narrowed by the choices before it."""
        self._temporal.show()  # even if what follows fails, settings stand beside their own menu
        for chooser in self._encoders:
            chooser.show(self._encoders[0])
        clip = self._through_temporal(self._play_clip())
        for chooser in self._encoders:
            chooser.menu.offer(offers.encoders_for(clip.space, chooser.originals))
            chooser.show(self._encoders[0])
        encoders = list(filter(None, (chooser.shown.value() for chooser in self._encoders)))

        self._step.max = len(clip.frames) - 1
        if self._opens_anew:
            self._step.value, self._opens_anew = clip.liveliest_step(), False
        self._responses = [self._response(clip, encoder) for encoder in encoders]
        dt = min(encoder.dt for encoder in encoders)
        ticks = math.ceil(max(encoder.time for encoder in encoders) / dt - 1e-6)
        self._tick.max = self._play.max = ticks - 1
        views = self._tick.value * dt, self._frame_view.value, self._chart.value
        where = self._source, self._preprocess.value, clip, self._step.value
        return Scene(*where, self._responses, self._region, *views)

    def _play_clip(self) -> Clip:
        if self._origin and self._origin.value != self._opened:
            self._open(self._origin.value)
        self._preprocess.offer(self._choices)
        source, choice = self._source, self._preprocess.value
        if self._played is None or self._played[:2] != (source, choice):
            verb = "Reading" if isinstance(source, RecordingSource) else "Playing"
            verb = "Fitting stages, then playing" if choice == FIT else verb
            self._work(f"{verb} {source.steps} steps…")
            clip = source.clip(choice)
            self._temporal.menu.offer(offers.stages_for(clip.space, self._temporal.originals))
            self._temporal.show()
            self._played = source, choice, clip
        return self._played[2]

    def _open(self, origin: Any) -> None:
        old = self._source
        self._work(f"Opening {origin}…" if isinstance(origin, str) else "Reading…")
        if isinstance(old, RecordingSource):
            self._source = RecordingSource(old.given, old.steps, old.seed, origin)
        else:
            self._source, self._region = PlainSource(origin, old.steps, old.seed), None
        self._choices, self._opened, self._opens_anew = self._source.choices(), origin, True

    def _through_temporal(self, played: Clip) -> Clip:
        stage, old = self._temporal.shown.value(), self._clip
        if old is not None and (old.before or old) is played and old.temporal is stage:
            return old
        self._work("Running the temporal stage…")
        self._clip, self._trials = played.through(stage), []
        if old is not None and old.neurons.sides != self._clip.neurons.sides:
            self._region = None
        return self._clip

    def _response(self, clip: Clip, encoder: Encoder) -> Response:
        trial = next((trial for trial in self._trials if trial.encoder is encoder), None)
        if trial is None:
            self._work("Encoding…")
            trial = Trial(clip, encoder, self._source.max_prob)
            self._trials = [*self._trials[-_KEPT_TRIALS:], trial]
        kept = (r for r in self._responses if r.trial is trial and r.step == self._step.value)
        return next(kept, None) or Response(trial, self._step.value)

    def _show(self, scene: Scene) -> None:
        self._picture, words = Picture(scene), scene.in_words()
        with self._image.hold_sync():
            self._image.png, self._image.words = self._picture.png, words
        self._image.layout.display, self._save.disabled = None, False
        self._clear.disabled = scene.region is None
        self._frame_view.layout.display = None if len(scene.responses) == 2 else "none"
        self._say(scene)
        self._saved.show()
        self._notes.show(*_findings(scene))
        originals = [chooser.shown.original for chooser in self._encoders][: len(scene.responses)]
        self._code.show(listing(code_for(scene, self._variables, originals)))
        if not self._play.playing:
            self._still.show(self._picture.png, words)

    def _say(self, scene: Scene, *in_place_of_pick: str) -> None:
        """The lines above the picture: what is picked, and what a user might not expect."""
        pick = "Click or drag on a frame to pick neurons."
        if scene.region:
            count, place = len(scene.picked), scene.clip.neurons.describe(scene.region)
            pick = f"Picked {count:,} neuron{'s' * (count > 1)}: {place}."
        remarks = [scene.clip.why_blank(scene.step)]
        for menu in (self._preprocess, self._temporal.menu):
            if menu.passed_over:
                remarks.append(f"{menu.passed_over} cannot work here, so this is {menu.value}.")
        for name in dict.fromkeys(filter(None, (c.menu.passed_over for c in self._encoders))):
            low, high = value_range(scene.clip.space)
            mend = " Choose the preprocess fit." if FIT in self._choices else ""
            remarks.append(f"{name} needs frames in [0, 1], not [{low:g}, {high:g}].{mend}")
        first = in_place_of_pick or [paragraph(pick)]
        self._status.show(*first, *map(paragraph, filter(None, remarks)))

    def _dragged(self, _image: object, ends: Any, _buffers: object) -> None:
        if self._picture is not None:
            start, end = (self._picture.in_pixels(*point) for point in ends)
            if (step := self._picture.step_at(start)) is not None:
                self._step.value = step
            elif region := self._picture.region_at(start, end):
                self._pick(region)

    def _pick(self, region: Region | None) -> None:
        self._region = region
        self._refresh()

    def _save_picture(self, _button: object) -> None:
        if self._picture is None:
            return
        try:
            paths = (Path(f"explorer-{number}.png").absolute() for number in itertools.count(1))
            path = next(path for path in paths if not path.exists())
            path.write_bytes(self._picture.png)
            self._saved.show(paragraph(f"Saved as {path}"))
        except OSError as error:
            self._saved.show(paragraph(f"Not saved. {error_text(error)}", "error"))


def _findings(scene: Scene) -> Iterator[str]:
    for title, response in zip(scene.titles(), scene.responses, strict=True):
        trial = response.trial
        for sought, error in trial.failures.items():
            yield paragraph(
                f"{title}: the {sought} could not be found. {error_text(error)}", "error"
            )
        if trial.findings == [] and "findings" not in trial.failures:
            yield paragraph(f"{title}: nothing is silent, saturated, clipped or coarse.")
        yield from (paragraph(f"{title}: {finding}") for finding in trial.findings or ())
    is_stored = isinstance(scene.source, RecordingSource) and not scene.source.hides_signal
    if is_stored and any(response.trial.findings for response in scene.responses):
        yield paragraph("These frames are stored: other preprocessing needs a new recording.")
