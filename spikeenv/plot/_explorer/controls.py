"""The explorer's menus, and the controls for the settings of an encoder or a stage."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

import ipywidgets

from spikeenv.encoders._callable import CallableEncoder

_CHOICES = {"curve": ("linear", "log"), "reduce": ("max", "mean"), "axis": ("channel", "new")}
_UNITS = {"max_rate": "Hz"} | dict.fromkeys(
    ("time", "dt", "tau", "refractory", "min_interval", "max_interval"), "ms"
)


def control(kind: str, description: str, changed: Callable[[Any], None], **settings: Any) -> Any:
    """One of ipywidgets' controls, with all of its description in sight."""
    made = getattr(ipywidgets, kind)(
        description=description, style={"description_width": "initial"}, **settings
    )
    made.layout.width, made.layout.margin = "max-content", "2px 14px 2px 0"
    made.observe(changed, "value")
    return made


def row(*children: Any) -> Any:
    """Controls side by side, on as many lines as they need."""
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


class Menu:
    """A dropdown of what can work. It goes back to the user's choice once that can work again."""

    def __init__(self, description: str, wanted: str, changed: Callable[[Any], None]) -> None:
        self._wanted, self._changed, self._is_offering = wanted, changed, False
        self.widget = control("Dropdown", description, self._chosen, options=[wanted])

    @property
    def value(self) -> str:
        return str(self.widget.value)

    @property
    def passed_over(self) -> str | None:
        """The user's choice, if it is not on offer now."""
        return None if self._wanted == self.value else self._wanted

    def offer(self, names: Iterable[str]) -> None:
        """Offer these alone. The first stands in for a choice that is not among them."""
        options = tuple(names)
        if options != self.widget.options:
            self._is_offering = True
            with self.widget.hold_sync():
                self.widget.options = options
                self.widget.value = self._wanted if self._wanted in options else options[0]
            self._is_offering = False

    def _chosen(self, change: Any) -> None:
        if not self._is_offering:
            self._wanted = change.new
            self._changed(change)


class Settings:
    """A control for each field of `original` that is a flag, a number, a word or a few of those."""

    def __init__(self, original: Any, changed: Callable[[Any], None]) -> None:
        self.original, self.controls = original, dict[str, Any]()
        self._fields = {f.name: f for f in fields(original)} if _can_be_remade(original) else {}
        for name, field in self._fields.items():
            if field.init and field.repr and _can_be_typed(value := getattr(original, name)):
                self.controls[name] = _field_control(name, value, changed)
        self._at_start = self._typed = self._read()
        self._value = original

    def _read(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def value(self) -> Any:
        """What the controls describe: the same object for as long as they do not change."""
        if (typed := self._read()) != self._typed:
            edited = (name for name in typed if typed[name] != self._at_start[name])
            changes = {name: self._parsed(name, typed[name]) for name in edited}
            self._value = replace(self.original, **changes) if changes else self.original
            self._typed = typed
        return self._value

    def take_window_of(self, other: "Settings") -> None:
        """Copy its `time` and `dt`, unless they are refused, as a short window is by Phase."""
        shared = self.controls.keys() & other.controls.keys() & {"time", "dt"}
        for name in shared:
            self.controls[name].value = other.controls[name].value
        try:
            self.value()
        except Exception:  # a user's class may raise anything
            for name in shared:
                self.controls[name].value = self._at_start[name]

    def _parsed(self, name: str, typed: Any) -> Any:
        was, default = getattr(self.original, name), self._fields[name].default
        if not isinstance(typed, str):
            return typed
        if not typed.strip():
            return was if default is MISSING else default
        if isinstance(was, str):
            return typed.strip()
        items = tuple(_number_or_word(item) for item in typed.split(","))
        # One number may stand for several, as a threshold does for each element's.
        stays_tuple = isinstance(was, tuple) and (len(was) == 1 or isinstance(items[0], str))
        return items if stays_tuple or len(items) > 1 else items[0]


class Chooser:
    """A menu of encoders or stages beside the chosen one's settings, which each of them keeps.

    Attributes:
        originals: By name, each one as it starts. None stands for leaving it out.
    """

    def __init__(
        self,
        description: str,
        originals: Mapping[str, Any],
        wanted: str,
        changed: Callable[[Any], None],
    ) -> None:
        self.originals, self._changed = dict(originals), changed
        self.menu = Menu(description, wanted, changed)
        self.row = row(self.menu.widget)
        self._settings: dict[str, Settings] = {}
        self.shown = Settings(None, changed)

    def show(self, neighbour: "Chooser | None" = None) -> None:
        """Put up the chosen one's settings.

        On first sight it takes over the window of the one before it, or else of a `neighbour`.
        """
        name = self.menu.value
        if name not in self._settings:
            new = Settings(self.originals[name], self._changed)
            if self._settings:  # the very first is as it was given
                new.take_window_of((self if self.shown.controls else neighbour or self).shown)
            self._settings[name] = new
        self.shown = self._settings[name]
        self.row.children = [self.menu.widget, *self.shown.controls.values()]


def _can_be_remade(original: Any) -> bool:
    """Whether its constructor takes its fields. A function's window is whatever it returns."""
    if not is_dataclass(original) or isinstance(original, CallableEncoder):
        return False
    try:
        inspect.signature(type(original)).bind(**{f.name: None for f in fields(original) if f.init})
    except TypeError:
        return False
    return True


def _can_be_typed(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(type(item) in (int, float, str) for item in value)
    return isinstance(value, int | float | str | None)


def _field_control(name: str, value: Any, changed: Callable[[Any], None]) -> Any:
    if isinstance(value, bool):
        return control("Checkbox", name, changed, value=value, indent=False)
    if value in _CHOICES.get(name, ()):
        return control("Dropdown", name, changed, options=_CHOICES[name], value=value)
    label = f"{name} ({_UNITS[name]})" if name in _UNITS else name
    items = value if isinstance(value, tuple) else () if value is None else (value,)
    text = ", ".join(str(item).removesuffix(".0" * isinstance(item, float)) for item in items)
    box = control("Text", label, changed, value=text, placeholder="default")
    box.continuous_update = False
    box.layout.width = f"{len(label) + min(max(len(text), 6), 24) + 4}ch"
    return box


def _number_or_word(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip()
