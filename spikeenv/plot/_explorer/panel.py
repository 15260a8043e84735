"""The explorer's widgets: controls, and a picture that follows them."""

import itertools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ipywidgets
from IPython.display import display

from spikeenv._core.warning import SpikeWarning
from spikeenv._frames.options import unrounded
from spikeenv.encoders import Encoder, PoissonEncoder
from spikeenv.plot._explorer import offers
from spikeenv.plot._explorer.code import code_for
from spikeenv.plot._explorer.controls import Menu, control, row
from spikeenv.plot._explorer.outputs import PickableImage, Words, error_text, paragraph, still
from spikeenv.plot._explorer.picture import Picture
from spikeenv.plot._explorer.scene import CHARTS, FRAME_VIEWS, Response, Scene, Trial, with_temporal
from spikeenv.plot._explorer.sources import OWN, RecordingSource, Source
from spikeenv.plot._explorer.spelling import Variables
from spikeenv.plot._neurons import Region

Result = TypeVar("Result")

_MS_A_PICTURE = 120  # while the time plays


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Every change goes through `_refresh`, which redoes only the work that the change outdates."""

    def __init__(self, source: Source, encoders: list[Encoder], variables: Variables) -> None:
        super().__init__()
        self.add_class("spikeenv-explorer")
        self._source, self._variables = source, variables
        self._results: dict[str, tuple[list[Any], Any, Any]] = {}
        self._scene: Scene | None = None  # the last one that could be made
        self._region: Region | None = None
        self._picture: Picture | None = None
        self._is_refreshing = False
        self._make_controls(encoders or [source.encoder or PoissonEncoder(50)])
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
        self._preprocess = Menu("preprocess", {}, offers.first_choice(source, encoders), changed)
        stages = offers.stages_by_name(source, encoders)
        self._temporal = Menu("temporal", stages, OWN if source.temporal else offers.NONE, changed)
        a, b = encoders[0], encoders[-1]
        first = Menu("encoder A", offers.encoders_by_name(b, a), offers.short_name(a), changed)
        second = offers.short_name(b) if len(encoders) == 2 else offers.NONE
        for_b = {offers.NONE: None, **offers.encoders_by_name(a, b)}
        self._encoders = first, Menu("encoder B", for_b, second, changed, neighbour=first)

        is_fixed = isinstance(source, RecordingSource)
        self._carry = control(
            "Checkbox", "carry", changed, value=source.carry, disabled=is_fixed, indent=False
        )
        self._step = control("IntSlider", "step", changed)
        self._tick = control("IntSlider", "time step", changed)
        self._step.layout.width = self._tick.layout.width = "310px"
        self._play = ipywidgets.Play(interval=_MS_A_PICTURE, repeat=True, show_repeat=False)
        ipywidgets.jslink((self._play, "value"), (self._tick, "value"))
        self._frame_view = control("Dropdown", "frames", changed, options=FRAME_VIEWS)
        self._chart = control("Dropdown", "chart", changed, options=list(CHARTS))
        self._clear = ipywidgets.Button(description="Show all neurons")
        self._clear.on_click(lambda _: self._pick(None))
        self._save = ipywidgets.Button(description="Save picture")
        self._save.on_click(self._save_picture)

        self._image = PickableImage()
        self._image.add_class("spikeenv-picture").on_msg(self._dragged)
        self._status, self._saved, self._notes = Words(), Words(), Words()
        self.children = [
            row(
                *filter(None, [self._origin]), self._preprocess.row, self._temporal.row, self._carry
            ),
            *(menu.row for menu in self._encoders),
            row(self._step, self._tick, self._play),
            self._status,
            self._image,
            row(self._frame_view, self._chart, self._clear, self._save, self._saved),
            self._notes,
        ]

    def _ipython_display_(self) -> None:
        display({**self._repr_mimebundle_(), "text/plain": "spikeenv's explorer"}, raw=True)
        png, words = self._picture.png if self._picture else b"", self._image.words
        display({"text/html": still(png, words), "text/plain": words}, raw=True)

    def _refresh(self, _change: object = None) -> None:
        """An error takes the picture's place. Findings stand in for the warnings."""
        if self._is_refreshing:  # it has moved a control itself
            return
        self._is_refreshing = True
        try:
            with warnings.catch_warnings(action="ignore", category=SpikeWarning):
                self._scene = scene = self._chosen_scene()
                self._show(scene)
                for title, response in scene.titles().items():
                    if response.trial.findings is None:
                        self._status.show(paragraph(f"Measuring {title}…", "working"))
                        response.trial.measure()
                        self._show(scene)
        except (Exception, KeyboardInterrupt) as error:
            self._picture, self._image.layout.display = None, "none"
            self._play.playing, self._save.disabled = False, True
            self._status.show(paragraph(error_text(error), "error"))
            self._notes.show()
        finally:
            self._is_refreshing = False

    def _kept(self, work: str, make: Callable[..., Result], *arguments: Any) -> Result:
        """`make(*arguments)`, made anew only if they have changed since this `work` was done.

        Slow work has a name that ends in "…", which is shown meanwhile.
        """
        key = [item if isinstance(item, str | int) else id(item) for item in arguments]
        if work not in self._results or self._results[work][0] != key:
            if work.endswith("…"):
                self._status.show(paragraph(work, "working", "stale"))
            # Holding the arguments keeps their ids from being used again.
            self._results[work] = key, make(*arguments), arguments
        result: Result = self._results[work][1]
        return result

    def _chosen_scene(self) -> Scene:
        """What the controls describe. Each menu is narrowed by the choices before it."""
        source, last = self._source, self._scene
        if self._origin:
            source = self._kept("Opening…", source.at, self._origin.value)
        self._preprocess.offer(source.choices)
        choice = self._preprocess.name
        clip = self._kept("Playing…", type(source).clip, source, choice)
        self._temporal.offer(offers.stages_for(clip, self._temporal.originals))
        stage, carry = self._temporal.shown.value(), self._carry.value
        stage = unrounded(stage) if carry else stage
        clip = self._kept("Making the frames…", with_temporal, clip, stage)
        for menu in self._encoders:
            menu.offer(offers.encoders_for(clip.frames.space, menu.originals))

        self._step.max = len(clip.keys) - 1
        if last is None or last.source is not source:
            self._step.value, self._region = clip.lively_step(), None
        elif last.clip.frames.neurons.sides != clip.frames.neurons.sides:
            self._region = None
        encoders = list(filter(None, (menu.shown.value() for menu in self._encoders)))
        responses, step = [], self._step.value
        for letter, encoder in zip("AB", encoders, strict=False):
            trial = self._kept(
                f"Encoding with {letter}…", Trial, source, choice, clip, encoder, carry
            )
            responses.append(self._kept(letter, Response, trial, step))
        dt = min(encoder.dt for encoder in encoders)
        ticks = math.ceil(max(encoder.time for encoder in encoders) / dt - 1e-6)
        self._tick.max = self._play.max = ticks - 1
        views = self._tick.value * dt, self._frame_view.value, self._chart.value
        return Scene(source, choice, clip, carry, step, tuple(responses), self._region, *views)

    def _show(self, scene: Scene) -> None:
        self._picture = Picture(scene)
        with self._image.hold_sync():
            self._image.png, self._image.words = self._picture.png, scene.in_words()
        self._image.layout.display, self._save.disabled = None, False
        self._clear.disabled = scene.region is None
        self._frame_view.layout.display = None if len(scene.responses) == 2 else "none"
        self._status.show(*map(paragraph, self._remarks(scene)))
        self._saved.show()
        each = scene.titles().items()
        findings = [f"{title}: {line}" for title, one in each for line in one.trial.findings or ()]
        originals = [menu.originals[menu.name] for menu in self._encoders]
        code = code_for(scene, self._variables, originals)
        self._notes.show(*map(paragraph, findings), paragraph(code, "code"))

    def _remarks(self, scene: Scene) -> list[str]:
        """The lines above the picture: what is picked, and what a user might not expect."""
        frames, lines = scene.clip.frames, ["Click or drag on a frame to pick neurons."]
        if scene.region:
            count, place = len(scene.picked), frames.neurons.describe(scene.region)
            lines = [f"Picked {count:,} neuron{'s' * (count > 1)}: {place}."]
        if not (frames.values[scene.step].any() or scene.source.hides_input):
            lines.append("This frame is blank. A temporal stage may keep only what has changed.")
        for menu in (self._preprocess, self._temporal, *self._encoders):
            if menu.name != menu.wanted:
                why = "needs frames in [0, 1]" if menu in self._encoders else "cannot work here"
                lines.append(f"{menu.wanted} {why}, so this is {menu.name}.")
        return lines

    def _dragged(self, _image: object, ends: Any, _buffers: object) -> None:
        if self._picture is not None:
            if (step := self._picture.step_at(ends[0])) is not None:
                self._step.value = step
            elif region := self._picture.region_at(*ends):
                self._pick(region)

    def _pick(self, region: Region | None) -> None:
        self._region = region
        self._refresh()

    def _save_picture(self, _button: object) -> None:
        try:
            paths = (Path(f"explorer-{number}.png").absolute() for number in itertools.count(1))
            path = next(path for path in paths if not path.exists())
            path.write_bytes(self._image.png)
            self._saved.show(paragraph(f"Saved as {path}"))
        except OSError as error:
            self._saved.show(paragraph(f"Not saved. {error_text(error)}", "error"))
