"""The notebook explorer: controls, and a picture that follows them."""

import html
from contextlib import suppress
from dataclasses import MISSING, fields, replace
from typing import Any

import gymnasium

from spikeenv._envs.rollout import Moment, play
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.presets import PRESETS
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.encoders import Encoder, PoissonEncoder
from spikeenv.encoders._arguments import whole_number
from spikeenv.plot._episode import MOST_STEPS, refuse_recording
from spikeenv.plot._overview import overview

_VECTOR_GAMES = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1")
_CHOICES = {"curve": ("linear", "log")}
_UNITS = {"max_rate": "Hz"} | dict.fromkeys(
    ("time", "dt", "tau", "refractory", "min_interval", "max_interval"), "ms"
)


def explorer(
    env: str = "ALE/Breakout-v5",
    encoder: Encoder | None = None,
    *,
    steps: int = 200,
    seed: int = 0,
) -> Any:
    """An ipywidgets panel with controls for the game, its frames, the step and the encoder.

    It starts on the id `env` and on `encoder`, which may be your own, and plays `steps` random
    steps from `seed`. Make it the last value of a notebook's cell.
    """
    try:
        import ipywidgets
    except ImportError as error:
        raise ImportError(
            "The explorer needs ipywidgets, which comes with the notebooks extra. Run "
            "pip install '.[notebooks]' in spikeenv's source folder, then restart Jupyter."
        ) from error
    refuse_recording("explorer", env)
    if not isinstance(env, str):
        raise TypeError(f"env must be an id such as 'ALE/Pong-v5', got {env!r}.")
    if encoder is not None and not isinstance(encoder, Encoder):
        raise TypeError(f"encoder must be an Encoder such as PoissonEncoder(50), got {encoder!r}.")
    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed)
    if steps > MOST_STEPS:
        raise ValueError(f"steps must be at most {MOST_STEPS}, since all are kept; got {steps}.")
    return _Explorer(ipywidgets, env, encoder or PoissonEncoder(50), steps, seed).panel


class _Explorer:
    def __init__(self, widgets: Any, game: str, encoder: Encoder, steps: int, seed: int) -> None:
        self._widgets, self._seed, self._given = widgets, seed, encoder
        self._kinds: dict[str, Any] = {**ENCODERS_BY_NAME, _short_name(encoder): type(encoder)}
        self._played: tuple[Any, ...] = ()
        atari = sorted(name for name in gymnasium.registry if name.startswith("ALE/"))
        games = list(dict.fromkeys([*_VECTOR_GAMES, *atari, game]))
        self._game = self._control("Dropdown", "game", options=games, value=game)
        self._preset = self._control("Dropdown", "preprocess", options=list(PRESETS))
        self._history = self._control("Dropdown", "history", options=range(5))
        self._step = self._control(
            "IntSlider", "step", max=steps, value=min(steps, 12), continuous_update=False
        )
        self._kind = self._control(
            "Dropdown", "encoder", options=list(self._kinds), value=_short_name(encoder)
        )
        self._status, self._picture = widgets.HTML(), widgets.Image(format="png")
        self._picture.layout.max_width = "min(100%, 1000px)"
        self._parameters: dict[str, Any] = {}
        self._encoder_row = widgets.HBox(layout={"flex_flow": "row wrap"})
        frame_controls = [self._game, self._preset, self._history, self._step]
        frame_row = widgets.HBox(frame_controls, layout={"flex_flow": "row wrap"})
        self.panel = widgets.VBox([frame_row, self._encoder_row, self._status, self._picture])
        self._offer_parameters()
        self._draw()

    def _control(self, kind: str, description: str, **settings: Any) -> Any:
        control = getattr(self._widgets, kind)(
            description=description, style={"description_width": "initial"}, **settings
        )
        widths = {"Text": f"{len(description) + 9}ch", "IntSlider": "320px"}
        control.layout.width = widths.get(kind, "max-content")
        control.layout.margin = "2px 14px 2px 0"
        control.observe(self._changed, "value")
        return control

    def _offer_parameters(self) -> None:
        """A control for each of the chosen encoder's settings. `time` and `dt` carry over."""
        kind, old = self._kinds[self._kind.value], self._parameters
        self._parameters = {}
        for field in fields(kind):
            name = field.name
            value = getattr(self._given, name) if kind is type(self._given) else field.default
            value = self._given.time if value is MISSING else value
            if name in ("time", "dt") and name in old:
                self._parameters[name] = old.pop(name)
            elif field.init and isinstance(value, int | float | str | None):
                self._parameters[name] = self._parameter(name, value)
        self._encoder_row.children = [self._kind, *self._parameters.values()]
        for control in old.values():
            control.close()

    def _parameter(self, name: str, value: Any) -> Any:
        if isinstance(value, bool):
            return self._control("Checkbox", name, value=value)
        if value in _CHOICES.get(name, ()):
            return self._control("Dropdown", name, options=_CHOICES[name], value=value)
        label = f"{name} ({_UNITS[name]})" if name in _UNITS else name
        text = "" if value is None else str(value).removesuffix(".0")
        return self._control(
            "Text", label, value=text, placeholder="default", continuous_update=False
        )

    def _changed(self, change: Any) -> None:
        if change.owner is self._kind:
            self._offer_parameters()
        try:
            self._draw()
        except (ValueError, TypeError) as error:  # a callback's traceback would go to a hidden log
            self._picture.layout.visibility = "hidden"
            self._say(f'<b style="color: firebrick">{html.escape(str(error))}</b>')

    def _say(self, markup: str) -> None:
        self._status.value = f'<span class="tex2jax_ignore mathjax_ignore">{markup}</span>'

    def _encoder(self) -> Encoder:
        settings = {name: _read(control.value) for name, control in self._parameters.items()}
        kind = self._kinds[self._kind.value]
        for field in fields(kind):
            if settings.get(field.name, 0) is None and field.default is not MISSING:
                settings[field.name] = field.default
        # The given encoder may have settings that no control can show.
        return replace(self._given, **settings) if kind is type(self._given) else kind(**settings)

    def _draw(self) -> None:
        encoder = self._encoder()
        choice = (self._game.value, self._preset.value, self._history.value or None)
        if choice != self._played:
            self._say("Playing...")
            with GymEnvironment(choice[0], preprocess=choice[1], history_length=choice[2]) as env:
                count = self._step.max + 1
                self._moments = [Moment.of(env, info) for info in play(env, count, self._seed)]
            self._played, self._space = choice, env.frame_space
        moment, codec = self._moments[self._step.value], SpikeCodec(self._space, encoder)
        png, summary = overview(moment, codec)
        self._picture.value, self._picture.layout.visibility = png, "visible"
        self._say(html.escape(summary))


def _short_name(encoder: Encoder) -> str:
    return type(encoder).__name__.removesuffix("Encoder")


def _read(value: Any) -> Any:
    """What was typed, as a number if it is one, and None if it is blank."""
    if isinstance(value, str):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
        return value.strip() or None
    return value
