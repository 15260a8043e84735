"""The explorer's menus, and the controls for the settings of an encoder or a stage."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, replace
from typing import Any

import ipywidgets

from spikeenv.plot._explorer.spelling import settings_of

_CHOICES = {"curve": ("linear", "log"), "reduce": ("max", "mean"), "axis": ("channel", "new")}
_UNITS = {"max_rate": "Hz"} | dict.fromkeys(
    ("time", "dt", "tau", "refractory", "min_interval", "max_interval"), "ms"
)


def control(kind: str, description: str, changed: Callable[[Any], None], **settings: Any) -> Any:
    """One of ipywidgets' controls, with all of its description in sight."""
    made = getattr(ipywidgets, kind)(
        description=description, style={"description_width": "initial"}, **settings
    )
    made.layout.width, made.layout.margin = "max-content", "1px 10px 1px 0"
    made.observe(changed, "value")
    return made


def row(*children: Any) -> Any:
    """Controls side by side, on as many lines as they need."""
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


class Settings:
    """A control for each field of `original` that is a flag, a number, a word or a few of those."""

    def __init__(self, original: Any, changed: Callable[[Any], None]) -> None:
        self._original, self.controls = original, dict[str, Any]()
        for name, value in settings_of(original).items():
            items = value if isinstance(value, tuple) and value else (value,)
            if all(isinstance(item, int | float | str | None) for item in items):
                self.controls[name] = _field_control(name, value, items, changed)
        self._at_start = {name: control.value for name, control in self.controls.items()}
        self._typed, self._value = self._at_start, original

    def value(self) -> Any:
        """What the controls describe: the same object for as long as they do not change."""
        typed = {name: control.value for name, control in self.controls.items()}
        if typed != self._typed:
            edited = (name for name in typed if typed[name] != self._at_start[name])
            changes = {name: self._parsed(name, typed[name]) for name in edited}
            self._value = replace(self._original, **changes) if changes else self._original
            self._typed = typed
        return self._value

    def _parsed(self, name: str, typed: Any) -> Any:
        was = getattr(self._original, name)
        if not isinstance(typed, str):
            return typed
        if not typed.strip():
            default = self._original.__dataclass_fields__[name].default
            return was if default is MISSING else default
        if isinstance(was, str):
            return typed.strip()
        items = tuple(_number_or_word(item) for item in typed.split(","))
        # One number may stand for several, as a threshold does for each element's.
        stays_tuple = isinstance(was, tuple) and (len(was) == 1 or isinstance(items[0], str))
        return items if stays_tuple or len(items) > 1 else items[0]


class Menu:
    """A dropdown of what can work, beside the chosen one's settings, which each of them keeps.

    Attributes:
        originals: By name, each encoder or stage as it starts.
        wanted: The user's choice. The menu goes back to it once it can work again.
    """

    def __init__(
        self,
        description: str,
        originals: Mapping[str, Any],
        wanted: str,
        changed: Callable[[Any], None],
        neighbour: "Menu | None" = None,
    ) -> None:
        self.originals, self.wanted, self._changed = originals, wanted, changed
        self._neighbour, self._is_offering = neighbour or self, False
        self._dropdown = control("Dropdown", description, self._chosen, options=[wanted])
        self.shown = Settings(originals.get(wanted), changed)
        self._settings = {wanted: self.shown}
        self.row = row(self._dropdown, *self.shown.controls.values())

    @property
    def name(self) -> str:
        return str(self._dropdown.value)

    def offer(self, names: Iterable[str]) -> None:
        """Offer these alone. The first stands in for a choice that is not among them."""
        options = tuple(names)
        if options != self._dropdown.options:
            self._is_offering = True
            with self._dropdown.hold_sync():
                self._dropdown.options = options
                self._dropdown.value = self.wanted if self.wanted in options else options[0]
            self._is_offering = False
            self._show_settings()

    def _chosen(self, change: Any) -> None:
        if not self._is_offering:
            self.wanted = change.new
            self._show_settings()
            self._changed(change)

    def _show_settings(self) -> None:
        """On first sight an encoder takes over the window of the one before, or the neighbour's."""
        if self.name not in self._settings:
            new: Any = self.originals.get(self.name)
            with suppress(Exception):  # a stage has no window, and Phase refuses a short one
                last = self.shown.value() or self._neighbour.shown.value()
                if last.steps > 1 and settings_of(new):  # most laws need more than one step
                    new = replace(new, time=last.time, dt=last.dt)
            self._settings[self.name] = Settings(new, self._changed)
        self.shown = self._settings[self.name]
        self.row.children = [self._dropdown, *self.shown.controls.values()]


def _field_control(name: str, value: Any, items: Any, changed: Callable[[Any], None]) -> Any:
    if isinstance(value, bool):
        return control("Checkbox", name, changed, value=value, indent=False)
    if value in _CHOICES.get(name, ()):
        return control("Dropdown", name, changed, options=_CHOICES[name], value=value)
    label = f"{name} ({_UNITS[name]})" if name in _UNITS else name
    words = (str(item).removesuffix(".0" * isinstance(item, float)) for item in items)
    text = "" if value is None else ", ".join(words)
    box = control("Text", label, changed, value=text, placeholder="default")
    box.continuous_update = False
    box.layout.width = f"{0.8 * len(label) + min(max(len(text or 'default'), 4), 24) + 4}ch"
    return box


def _number_or_word(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip()
